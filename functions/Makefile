# `sam build` runs this. pip fetches Lambda's wheels whatever the machine and the Python that it runs on.

PYTHON ?= python3
LAMBDA_MACHINE ?= aarch64
PLATFORMS := manylinux2014 $(foreach glibc,17 24 26 27 28 31 34,manylinux_2_$(glibc))

copy = cp -R $(1) "$(ARTIFACTS_DIR)" && find "$(ARTIFACTS_DIR)" -name __pycache__ -prune -exec rm -rf {} +

build-CommandsFunction: ; $(call copy,commands/*)
build-TimersFunction: ; $(call copy,timers/*)
build-DeadLettersFunction: ; $(call copy,deadletters/*)
build-IntakeFunction: ; $(call copy,intake/*)
build-ApiFunction: ; $(call copy,api/*)

# The * leaves out hidden files, such as .env.
build-WorkerFunction:
	"$(PYTHON)" -m pip install --quiet --disable-pip-version-check --no-warn-conflicts --no-compile --only-binary :all: \
		--implementation cp --python-version 3.13 $(PLATFORMS:%=--platform %_$(LAMBDA_MACHINE)) \
		--target "$(ARTIFACTS_DIR)" -r worker/requirements.txt
	$(call copy,worker/*)

build-RegisterFunction: build-WorkerFunction
	$(call copy,register)
