# What is in the file system cannot make reading a configuration hang.

# bats file_tags=userland

load lib/harness
load lib/lifecycle

# Usage: including PATTERN COUNT. Prints a configuration with that many Include lines from line 4.
including() {
    printf '%s\n' 'Service web' 'Listen :80' "Director a $BACKEND:8000 MultiMax 1"
    yes "Include $1" | head -n "$2"
}

@test "a pattern that loops through symbolic links is refused, and a reload changes nothing" {
    mkdir loop
    for name in {1..8}; do
        ln -s . "loop/$name"
    done
    daemon_start < <(including 'loop/*/*.conf' 1)
    refute reload_with < <(including 'loop/*/*/*/*/*/*/*/*/*/*/none' 2)
    reload_said '.conf:4: error: loop/*/' '65536 paths looked up'
    prints 1 grep -c ': error: ' reload.log
    service_is '.directors[0].multimax == 1'
}

@test "the limit on names read holds for all patterns together" {
    mkdir many
    touch many/{1..2000}
    including 'many/*.conf' 500 >within.conf
    ctl check within.conf
    including 'many/*.conf' 600 >past.conf
    fails_saying 1 'past.conf:527: error: many/*.conf takes the patterns past 1048576 names' \
        ctl check past.conf
}

@test "a reload refuses a FIFO or a device in place of the file" {
    service_start 'MultiMax 1'
    rm "$PENSTOCK_INSTANCE.conf"
    mkfifo "$PENSTOCK_INSTANCE.conf"
    fails_saying 1 'only a regular file' ctl reload
    ln -sf /dev/zero "$PENSTOCK_INSTANCE.conf"
    fails_saying 1 'only a regular file' ctl reload
    service_is '.directors[0].multimax == 1'
}
