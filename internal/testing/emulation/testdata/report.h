// What both emulations tell a test: counters, and violations of the rules of verbs.
#pragma once
#include <stdint.h>

// The names are those of the fields of Report in Go.
#define COUNTERS(X) \
	X(Frames) X(Bytes) X(Lost) X(LongestChain) X(Signalled) X(Inline) X(MostInFlight) \
	X(Received) X(Dropped) X(NotReady) X(Flows) X(Wakeups) X(Registrations) X(RegisteredBytes) \
	X(SendDepth) X(RecvDepth) X(RateKbps) X(BurstBytes) X(TypicalBytes) X(TrafficClass) X(PKeyIndex) \
	X(OwnNanoseconds) X(WallNanoseconds) X(Open)
enum counter {
#define X(name) name,
	COUNTERS(X)
#undef X
	COUNTER_COUNT
};

#pragma GCC visibility push(hidden)
// open_report returns the host's folder.
const char *open_report(void);
void count(enum counter, int64_t amount);
void count_most(enum counter, uint64_t value);
void record(enum counter, uint64_t value);
_Noreturn void violation(const char *format, ...) __attribute__((format(printf, 1, 2)));
#pragma GCC visibility pop

#define REQUIRE(condition, ...) ((condition) ? (void)0 : violation(__VA_ARGS__))
