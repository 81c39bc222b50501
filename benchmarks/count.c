/* A qemu plugin that prints how many instructions a single-threaded guest executed. */
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

/* Debian's qemu ships no header for these. */
size_t qemu_plugin_tb_n_insns(const void *block);
void qemu_plugin_register_vcpu_tb_exec_cb(void *block, void (*)(unsigned, void *), int, void *);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t plugin, void (*)(uint64_t, void *));
void qemu_plugin_register_atexit_cb(uint64_t plugin, void (*)(uint64_t, void *), void *);

int qemu_plugin_version = API_VERSION;
static uint64_t total;

static void executed(unsigned cpu, void *length) { total += (uintptr_t)length; }

static void translated(uint64_t plugin, void *block) {
    void *length = (void *)qemu_plugin_tb_n_insns(block);
    qemu_plugin_register_vcpu_tb_exec_cb(block, executed, 0, length);
}

static void exited(uint64_t plugin, void *unused) {
    fprintf(stderr, "\ninstructions: %llu\n", (unsigned long long)total);
}

int qemu_plugin_install(uint64_t plugin, const void *info, int count, char **arguments) {
    qemu_plugin_register_vcpu_tb_trans_cb(plugin, translated);
    qemu_plugin_register_atexit_cb(plugin, exited, NULL);
    return 0;
}
