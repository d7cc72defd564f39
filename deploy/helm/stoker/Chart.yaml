apiVersion: v2
name: stoker
description: A job service for AI inference. Bring your own Postgres, Redis and S3 bucket.
version: 0.2.0
appVersion: "0.2.0"
