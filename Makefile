# Everything here needs only Python 3.11+ and make.
PYTHON ?= python3
ENGINE ?= $(shell nvidia-smi -L 2>/dev/null | grep -q GPU && echo gpu || echo cpu)
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadgroup --tb short
PINS := cli/stoker_cli/requirements
COMPILE := $(BIN)/uv pip compile --quiet --python-version 3.11 --python-platform x86_64-manylinux_2_34 \
	--no-header --no-annotate

# Or every process would compile the source again, and `stoker install` would compile every module.
unexport PYTHONDONTWRITEBYTECODE

.SECONDARY:
.PHONY: pgbouncer demo up test test-fast collect gpu-check deploy-check lint service install browser reference requirements

demo: service
	$(BIN)/python -m examples.demo

up: service
	$(BIN)/stoker up

test:
	$(MAKE) --jobs 2 install pgbouncer
	$(MAKE) --jobs 3 lint browser collect
	$(PYTEST)

test-fast: install
	$(PYTEST) -m "not model and not slow"

# Compiles the tests and what they import, which each of pytest's processes would otherwise do for itself.
# Errors are left for the run to report.
collect: install
	$(BIN)/pytest --collect-only >/dev/null || true

# The acceptance run for a card. docs/gpu-check.md lists what ARGS may hold.
gpu-check: install
	$(BIN)/python -m bench.gpu_check $(ARGS)

# Builds and runs the images, and applies the chart. It needs root on Debian.
deploy-check: install
	$(BIN)/python -m pytest deploy/check

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The service and its engine, and then the tools for working on it too.
service: .venv/service-$(ENGINE)
install: .venv/installed-$(ENGINE)

# For the console's tests: the machine's Chromium, or else Debian's as root, or else Playwright's.
browser: install
	@command -v chromium-headless-shell || command -v chromium || command -v chromium-browser || command -v google-chrome \
		|| { [ "$$(id -u)" = 0 ] && grep -qs ^ID=debian /etc/os-release && apt-get update -qq \
			&& DEBIAN_FRONTEND=noninteractive apt-get install -qqy --no-install-recommends chromium-headless-shell; } \
		|| $(BIN)/playwright install --only-shell chromium

# For the pooler's tests: the machine's PgBouncer, or else Debian's as root.
pgbouncer:
	@PATH="$$PATH:/usr/sbin" command -v pgbouncer \
		|| { [ "$$(id -u)" = 0 ] && grep -qs ^ID=debian /etc/os-release && apt-get update -qq \
			&& DEBIAN_FRONTEND=noninteractive apt-get install -qqy --no-install-recommends pgbouncer; } \
		|| { echo "The tests need PgBouncer. Install the package pgbouncer."; exit 1; }

# Rewrites what is generated: the reference page, the clients' types and the SDK's blocking client.
reference: install
	$(BIN)/python -m tests.support.reference
	$(BIN)/python -m tests.support.sdk_source

# Rewrites the pins after a change to pyproject.toml or requirements/.
requirements: $(BIN)/uv
	$(COMPILE) pyproject.toml --extra gpu requirements/cpu.in --override requirements/overrides.txt -o $(PINS)/cpu.txt
	$(COMPILE) pyproject.toml --extra gpu -o $(PINS)/gpu.txt
	$(COMPILE) --group dev --no-emit-package setuptools --constraint $(PINS)/cpu.txt -o requirements/dev.txt
	$(COMPILE) --group bench --constraint $(PINS)/cpu.txt -o requirements/bench.txt
	$(COMPILE) requirements/tgi-client.in -o requirements/tgi-client.txt
	$(COMPILE) requirements/agent-clients.in -o requirements/agent-clients.txt

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/service-%: $(PINS)/%.txt pyproject.toml | $(BIN)/uv
	rm -f .venv/service-* .venv/installed-*
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint $(PINS)/$*.txt -e ".[server]"
	$(BIN)/stoker install --engine $*
	touch $@

.venv/installed-%: .venv/service-% requirements/dev.txt requirements/templates.txt
	$(BIN)/uv pip install --python $(BIN)/python --no-deps -r requirements/dev.txt -r requirements/templates.txt
	touch $@
