# pibe-profile 1
# kernel 6.12.122
# source counters
# dropped 3
# edges 7
5000000000	fs/read_write.c:ksys_read	fs/read_write.c:vfs_read	12.2	direct
1200	fs/read_write.c:__x64_sys_read	fs/read_write.c:ksys_read	0>fs/read_write.c:__se_sys_read:0>fs/read_write.c:__do_sys_read:2	direct
1200	fs/read_write.c:vfs_read	drivers/char/mem.c:read_zero	18>include/linux/fs.h:call_read:3	indirect
900	drivers/char/mem.c:read_zero	rep_stos_alternative	9	asm
40	fs/read_write.c:vfs_read	memset	4	builtin
7	drivers/char/mem.c:read_zero	kernel/sched/core.c:__cond_resched	21.4	static
1	fs/read_write.c:vfs_read	[unknown]	20	indirect
