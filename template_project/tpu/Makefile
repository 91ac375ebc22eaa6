# Compiles the model's StableHLO with libtpu. It needs no TPU, and uses no network.
# PYTHON names an interpreter that has jax[tpu]: make PYTHON=/path/to/python
include config.mk

SOURCE = model/codegen/stablehlo/model.mlir

build/model.zip: $(SOURCE) config.mk $(wildcard worker/*.py)
	PYTHONSAFEPATH= "$${PYTHON:-python3}" -m worker compile $(SOURCE) $(BOARD) $@

.PHONY: clean
clean:
	rm -rf build
