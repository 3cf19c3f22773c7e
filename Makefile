# Everything is written under $(BUILD). A second BUILD with other flags gives the sanitized build.
BUILD ?= build
PREFIX ?= /usr/local
SYSCONFDIR ?= /etc
CHECK_PACKAGES ?= $(if $(wildcard /etc/debian_version),yes,no)
LLVM ?= 22
CLANG ?= clang-$(LLVM)
# The source needs GCC 16. Debian 12 has none, so there the clang of the eBPF programs builds it all.
ifeq ($(origin CC),default)
CC := $(if $(shell [ "$$(gcc -dumpversion 2>&1 | cut -d . -f 1)" -ge 16 ] 2>&- && echo new),gcc,$(CLANG))
endif
BPFTOOL ?= $(or $(shell command -v bpftool),/usr/sbin/bpftool)
CFLAGS ?= -O2 -g -D_FORTIFY_SOURCE=2 -fstack-protector-strong
LDFLAGS ?= -Wl,-z,relro,-z,now

WARNINGS := -Wall -Wextra -Werror -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wundef \
	-Wformat=2 -Wvla -Wwrite-strings -Wpointer-arith
USER_FLAGS := -std=gnu23 -D_GNU_SOURCE -Iinclude -Iuser -isystem $(BUILD)/bpf $(WARNINGS)
BPF_FLAGS := -std=gnu23 -fno-strict-aliasing -target bpf -mcpu=v3 -O2 -g -ffreestanding -Iinclude -Ibpf \
	-idirafter /usr/include/$(shell uname -m)-linux-gnu $(WARNINGS)
# Structs are hashed, compared and stored as bytes. clang zeroes their padding unasked.
ZERO_PADDING := $(if $(findstring clang,$(shell $(CC) --version 2>&1)),,-fzero-init-padding-bits=all)
# The recorded dependencies hold however BUILD is spelled the next time.
DEPEND = -MMD -MP -MT '$$(BUILD)/$(<:.c=.o)'
LIBS := -Wl,--as-needed -lbpf -levent_core -levent_extra -ljansson -lmnl -lsystemd -pthread

objects = $(patsubst %.c,$(BUILD)/%.o,$(1))
BPF_OBJECTS := $(call objects,$(filter-out bpf/guard%,$(wildcard bpf/*.bpf.c)))
CORE_OBJECTS := $(call objects,$(filter-out user/daemon/main.c,$(wildcard user/*/*.c)))
CLI_OBJECTS := $(call objects,$(wildcard tools/cli/*.c))
SKELETON := $(BUILD)/bpf/penstock.skel.h
GUARD_SKELETON := $(BUILD)/bpf/guard.skel.h
CORE := $(BUILD)/libpenstock.a

# Each NAME_test.c or NAME_fuzz.c is a program; the other sources of its folder are linked into it.
programs_in = $(patsubst %.c,$(BUILD)/%,$(wildcard $(1)/*_test.c $(1)/*_fuzz.c))
support_in = $(call objects,$(filter-out %_test.c %_fuzz.c,$(wildcard $(1)/*.c)))
UNIT_TESTS := $(call programs_in,tests/unit)
PACKET_TESTS := $(call programs_in,tests/packet)
FUZZERS := $(call programs_in,tests/fuzz)

SANITIZE := -O1 -g -fno-omit-frame-pointer -fsanitize=address,undefined -fno-sanitize-recover=all

C_FILES = $(shell find bpf include tests tools user -name '*.[ch]')
SHELL_FILES = $(sort $(shell grep -rlIP '^\x23!/.*\b(sh|bash)$$' .ci tests tools; \
	find tests tools -name '*.bash' -o -name '*.bats'))

export CLANG
export PENSTOCK_BUILD := $(abspath $(BUILD))
export PENSTOCK_KERNELS ?= $(PENSTOCK_BUILD)/kernels
export PENSTOCK_PREVIOUS ?= $(PENSTOCK_BUILD)/previous

.PHONY: all clean test-programs fuzz-programs sanitized fuzzers demo demo-fleet bench test test-kernels soak \
	bench-auto fuzz lint lint-format lint-tidy lint-shell lint-python lint-layers format deps check-packages \
	install uninstall deb test-install bench-scheduler previous test-fresh
.DELETE_ON_ERROR:

all: $(BUILD)/penstockd $(BUILD)/penstock $(BUILD)/list-keys

$(BUILD)/penstockd: $(BUILD)/user/daemon/main.o $(CORE)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBS)

$(BUILD)/penstock: $(CLI_OBJECTS) $(CORE)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBS) -lncursesw -ltinfo

$(BUILD)/list-keys: $(BUILD)/tools/packaging/list_keys.o $(CORE)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBS)

$(BUILD)/peer: $(call objects,$(wildcard tests/peer/*.c)) $(CORE)
	$(CC) $(CFLAGS) $(LDFLAGS) -pthread -o $@ $^ $(LIBS)

$(BUILD)/crowd $(BUILD)/decisions $(BUILD)/load: $(BUILD)/%: $(BUILD)/tools/bench/%.o $(CORE)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBS)

$(UNIT_TESTS): %: %.o $(call support_in,tests/unit) $(CORE)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBS) -lcmocka

$(PACKET_TESTS): %: %.o $(call support_in,tests/packet) $(CORE)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBS) -lcmocka

$(FUZZERS): %: %.o $(call support_in,tests/fuzz) $(CORE)
	$(CC) $(CFLAGS) $(LDFLAGS) -fsanitize=fuzzer -o $@ $^ $(LIBS)

test-programs: all $(BUILD)/peer $(UNIT_TESTS) $(PACKET_TESTS)

fuzz-programs: $(FUZZERS)

sanitized:
	$(MAKE) BUILD=$(BUILD)/sanitize CC=$(CLANG) CFLAGS='$(SANITIZE)' test-programs

fuzzers:
	$(MAKE) BUILD=$(BUILD)/fuzz CC=$(CLANG) CFLAGS='$(SANITIZE) -fsanitize=fuzzer-no-link' \
		fuzz-programs

# The version that the tests upgrade from.
previous:
	@tests/upgrade/build-previous $(PENSTOCK_PREVIOUS)

$(CORE): $(CORE_OBJECTS)
	$(RM) $@
	$(AR) qcs $@ $^

$(BUILD)/%.bpf.o: %.bpf.c | check-packages
	@mkdir -p $(@D)
	$(CLANG) $(BPF_FLAGS) $(DEPEND) -c -o $@ $<

$(SKELETON): $(BPF_OBJECTS)
$(GUARD_SKELETON): $(BUILD)/bpf/guard.bpf.o
$(SKELETON) $(GUARD_SKELETON): $(BUILD)/bpf/%.skel.h:
	$(BPFTOOL) gen object $(@D)/$*.o $^
	echo '// NOLINTBEGIN: generated' >$@
	$(BPFTOOL) gen skeleton $(@D)/$*.o name $*_bpf >>$@
	echo '// NOLINTEND' >>$@

$(BUILD)/user/datapath/programs.o $(call objects,$(wildcard tests/packet/*.c)): $(SKELETON)
$(BUILD)/user/guard/programs.o: $(GUARD_SKELETON)

$(BUILD)/%.o: %.c | check-packages
	@mkdir -p $(@D)
	$(CC) $(USER_FLAGS) $(ZERO_PADDING) $(CPPFLAGS) $(CFLAGS) $(DEPEND) -c -o $@ $<

check-packages:
	@[ $(CHECK_PACKAGES) = no ] || tools/install-packages --check build

INSTALL_FILES = BUILD='$(BUILD)' DESTDIR='$(DESTDIR)' PREFIX='$(PREFIX)' \
	SYSCONFDIR='$(SYSCONFDIR)' tools/packaging/install

install: all
	$(INSTALL_FILES)

uninstall:
	$(INSTALL_FILES) --remove

# These install the Debian packages that they lack. They build as the caller, and use sudo only to
# install and to run.
REBUILD = $(MAKE) --no-print-directory --silent --jobs=$(shell nproc)

deps:
	@tools/install-packages build

deb:
	@tools/install-packages build deb
	@$(REBUILD) all
	@tools/packaging/debian/build $(BUILD)

demo:
	@tools/install-packages build demo
	@$(REBUILD) all
	@tools/demo/run

demo-fleet:
	@tools/install-packages build demo-fleet
	@$(REBUILD) all
	@tools/demo/fleet

# For example BENCH='--rounds 3 --workloads new'; BENCH=--help lists the options.
bench:
	@tools/install-packages build bench
	@$(REBUILD) all $(BUILD)/crowd $(BUILD)/load
	@tools/bench/run.py $(BENCH)

bench-scheduler: $(BUILD)/decisions
	@$<

# Rewrites docs/tuning.svg, and prints the table for docs/tuning.md.
bench-auto:
	@tools/install-packages build bench-auto
	@$(REBUILD) all
	@tools/bench/auto.py $(BENCH)

test:
	@tools/install-packages build lint test kernels deb package
	@tests/run lint unit packet fuzz e2e smoke package guest-smoke

test-install:
	@tools/install-packages build test kernels deb package
	@tests/run package clone guest-package

# For example FRESH='demo|deps'; tests/fresh/readme.bats has the names.
FRESH ?= .*
test-fresh:
	@tools/install-packages fresh
	@tools/as-root bats --timing --filter '^($(FRESH)):' tests/fresh

test-kernels:
	@tools/install-packages build test kernels
	@tests/run kernels

soak:
	@tools/install-packages build test
	@$(REBUILD) all $(BUILD)/peer
	@tools/as-root tests/e2e/isolate bats tests/soak

FUZZ_SECONDS ?= 600
fuzz:
	@tools/install-packages build fuzz test
	@FUZZ_SECONDS=$(FUZZ_SECONDS) PENSTOCK_PACKET_SECONDS=$$(($(FUZZ_SECONDS) / 2)) \
		PENSTOCK_JOB_SECONDS=$$(($(FUZZ_SECONDS) + 120)) tests/run fuzz packet

lint:
	@tools/install-packages build lint
	@$(REBUILD) --keep-going lint-format lint-tidy lint-shell lint-python lint-layers

lint-format:
	clang-format-$(LLVM) --dry-run --Werror $(C_FILES)

lint-tidy: $(patsubst %.c,$(BUILD)/%.tidy,$(filter %.c,$(C_FILES)))

# Through its object file, a source is checked again when a header changes. The analyzer gets a
# third of its usual steps for each function, or it takes as long as the tests.
$(BUILD)/%.tidy: %.c $(BUILD)/%.o .clang-tidy
	clang-tidy-$(LLVM) --quiet $< -- $(if $(filter %.bpf.c,$<),$(BPF_FLAGS),$(USER_FLAGS)) \
		-fno-caret-diagnostics -Xclang -analyzer-config -Xclang max-nodes=75000
	@touch $@

lint-layers: $(CORE_OBJECTS) $(BUILD)/user/daemon/main.o
	tools/check_layers.py $(BUILD)

lint-shell:
	shellcheck --external-sources --source-path=SCRIPTDIR $(SHELL_FILES)

lint-python:
	mypy --strict --cache-dir=$(BUILD)/mypy $(shell find tools -name '*.py')

format:
	clang-format-$(LLVM) -i $(C_FILES)

clean:
	$(RM) -r $(BUILD)

-include $(wildcard $(BUILD)/*/*.d $(BUILD)/*/*/*.d)
