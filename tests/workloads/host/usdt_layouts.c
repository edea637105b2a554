// The `usdt` workload as other linkers lay it out, and at a fixed address.
//
// build: usdt_fixed -fno-pie -no-pie -lusdt_linked
// build: usdt_gold -fuse-ld=gold -lusdt_linked
// build: usdt_mold -fuse-ld=mold -lusdt_linked

#include "../usdt.c" // NOLINT(bugprone-suspicious-include)
