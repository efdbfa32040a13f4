# `sam build` runs this. pip fetches Lambda's wheels whatever the machine and the Python that it runs on.

PYTHON ?= python3
LAMBDA_MACHINE ?= aarch64
PLATFORMS := manylinux2014 $(foreach glibc,17 24 26 27 28 31 34,manylinux_2_$(glibc))
TARGET = $(ARTIFACTS_DIR)/python

build-Layer:
	"$(PYTHON)" -m pip install --quiet --disable-pip-version-check --no-warn-conflicts --no-compile --only-binary :all: \
		--implementation cp --python-version 3.13 $(PLATFORMS:%=--platform %_$(LAMBDA_MACHINE)) \
		--target "$(TARGET)" -r requirements.txt
# The package is here in onceflow's own checkout. A project of your own names it in requirements.txt.
	if [ -d onceflow ]; then cp -R onceflow "$(TARGET)"; fi
	cd "$(TARGET)" && rm -rf bin onceflow/__main__.py onceflow/_bundle onceflow/cli onceflow/dashboard onceflow/testing
	find "$(TARGET)" -name __pycache__ -prune -exec rm -rf {} +
# Lambda cannot keep bytecode, so it compiles on each cold start whatever Python 3.13 has not compiled here.
	if python3.13 -V >/dev/null 2>&1; then \
		python3.13 -m compileall -q -j 0 --invalidation-mode unchecked-hash -s "$(ARTIFACTS_DIR)" -p /opt "$(TARGET)"; fi
