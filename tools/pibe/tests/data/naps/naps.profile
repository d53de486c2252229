# pibe-profile 1
# edges 3
1000000	threads.c:nap_thread	outer.c:outer	5	direct
1000000	outer.c:outer	middle.c:middle	3	direct
1000000	middle.c:middle	inner.c:inner	3	direct
