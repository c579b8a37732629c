TILEC ?= tilec
BUILD ?= build
CFLAGS ?= -O2 -std=c99 -Wall -Wextra
LDFLAGS ?= $(addprefix -L,$(subst :, ,$(LD_LIBRARY_PATH)))  # where a container may keep the driver

.PHONY: run ALWAYS
run: $(BUILD)/gemm
	$<

# The driver installs libcuda.so.1. Plain -lcuda also needs a link that only some installations make.
$(BUILD)/gemm: main.c $(BUILD)/kernels_cuda/kernels_cuda.h
	$(CC) $(CFLAGS) -I$(BUILD)/kernels_cuda main.c -o $@ $(LDFLAGS) -l:libcuda.so.1

$(BUILD)/kernels_cuda/kernels_cuda.h: ALWAYS
	$(TILEC) build ../kernels.py -k gemm -o $(BUILD) --if-stale $(TILEC_FLAGS)
