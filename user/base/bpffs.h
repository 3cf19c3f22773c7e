/* Finding a BPF file system that outlasts the process, since counts must survive a crash. */
#pragma once

#define BPFFS_PATH "/sys/fs/bpf"

bool bpffs_holds(const char *path);
/* The folder of all instances' pins. It need not exist. */
const char *bpffs_pin_root(void);
/* Returns 0, or -ENODEV if that fails or the mount would end with this process. */
int bpffs_mount(void);
