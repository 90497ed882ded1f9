PYTHON ?= python3
BIN := .venv/bin
DEMO := --root var/demo --config var/demo/jobspool.toml
SLURM_PACKAGES := slurmctld slurmd slurmdbd slurm-client munge mariadb-server-core mariadb-client-core iproute2 procps
TEST_PACKAGES := $(SLURM_PACKAGES) zstd git shellcheck hwloc-nox systemd prometheus rsync rclone \
	openssh-server openssh-client chromium rabbitmq-server openssl gcc acl

.PHONY: run test test-all test-vm lint docs bench faults fuzz compiled servers

# Exit code 3 means that the pass was done, and `status` below says what it had to complain of.
run: .venv/installed
	$(BIN)/jobspool sample --root var
	$(BIN)/jobspool collect --root var --flush || [ $$? = 3 ]
	@echo
	@$(BIN)/jobspool status --root var
	@echo
	rm -rf var/demo
	$(BIN)/jobspool demo --root var/demo
	@echo
	@echo "One of these jobs is below. To try the commands above, first run: . $(BIN)/activate"
	@echo
	@$(BIN)/jobspool job $(DEMO) $$($(BIN)/jobspool jobs $(DEMO) --name ocean_mesh -o job --format csv | tail -n 1)

# Three processes suit two cores, because the tests of real servers mostly wait.
test: lint compiled servers
	$(BIN)/pytest -n 3 --dist loadfile -m 'not (slow or vm)'

test-all: lint compiled servers
	tests/testbed/install.sh debootstrap libapache2-mod-passenger
	$(BIN)/pytest -n 3 --dist loadfile -m 'not vm'

test-vm: .venv/installed-dev
	tests/testbed/install.sh debootstrap qemu-system-x86 qemu-utils e2fsprogs git
	$(BIN)/pytest -m vm -v tests/vm

servers:
	tests/testbed/install.sh $(TEST_PACKAGES)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The tests start the command thousands of times, and PYTHONDONTWRITEBYTECODE may be set.
compiled: .venv/installed-dev
	$(BIN)/python -m compileall -q spool slurm collector jobspool

docs: .venv/installed
	$(BIN)/python -m collector.config.reference

bench: .venv/installed-dev
	tests/testbed/install.sh $(SLURM_PACKAGES) git rsyslog strace zstd
	$(BIN)/python -m bench

faults: compiled
	tests/testbed/install.sh zstd
	$(BIN)/python -m tests.faults --faults 10000 --sweep
	$(BIN)/python -m tests.faults.soak 8 5

fuzz: compiled
	$(BIN)/pip install -q -e '.[fuzz]'
	$(BIN)/python -m tests.fuzz --seconds 30

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	@touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[dev]'
	@touch $@ .venv/installed
