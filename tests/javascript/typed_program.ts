// A user's program. It is only type-checked, and each `@ts-expect-error` fails unless its line is refused.

import { Stoker, StokerError, fold, unstarted } from "stoker-client";
import type { Job, Message, WhisperInput } from "stoker-client";

const stoker = new Stoker({ url: "https://stoker.example", token: async () => "stt_..." });

export async function chat(messages: Message[]): Promise<string> {
  let text = "";
  const job = await stoker.submit("generation", { messages, max_new_tokens: 64, logprobs: 2 }, { model: "chat" });
  for await (const latest of stoker.follow(job)) text = latest.result?.outputs?.[0]?.text ?? "";
  return text;
}

export async function transcribe(recording: Blob): Promise<number[]> {
  const input: WhisperInput = { file_id: (await stoker.upload(recording)).id, word_timestamps: true };
  const job = await stoker.run("whisper", input);
  if (job.status !== "succeeded") throw new Error(job.error?.message);
  return job.result.segments.map((segment) => segment.start);
}

export async function previews(started: Job<"image">): Promise<Job<"image">> {
  let job = unstarted(started);
  for await (const event of stoker.events(job)) {
    job = fold(job, event);
    if (event.type === "progress") event.data.preview satisfies string | null | undefined;
  }
  return job;
}

export async function ofAnyKind(id: string): Promise<number | undefined> {
  try {
    const job = await stoker.cancel(id);
    return job.kind === "rerank" ? job.result?.results?.[0]?.index : undefined;
  } catch (error) {
    return error instanceof StokerError ? error.status : undefined;
  }
}

export async function mistakes(): Promise<void> {
  await stoker.submit("custom", { anything: [1] });
  // @ts-expect-error No such kind.
  await stoker.submit("generaton", { prompt: "Hi" });
  // @ts-expect-error A misspelt option.
  await stoker.submit("generation", { prompt: "Hi", max_new_token: 8 });
  // @ts-expect-error A value of the wrong type.
  await stoker.submit("beam", { prompt: "Hi", num_beams: "4" });
  // @ts-expect-error A missing option.
  await stoker.submit("whisper", {});
  // @ts-expect-error A misspelt option of the job.
  await stoker.submit("embed", { texts: ["Hi"] }, { modle: "small" });
  const job = await stoker.run("embed", { texts: ["Hi"] });
  // @ts-expect-error It may have failed.
  job.result.embeddings;
  // @ts-expect-error Another kind's field.
  job.result?.outputs;
}
