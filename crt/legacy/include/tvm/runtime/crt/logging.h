/* Log lines and checks. The LOG macros need TVM_CRT_LOG_LEVEL, which crt_config.h defines. */
#ifndef MICRORIG_LEGACY_LOGGING_H
#define MICRORIG_LEGACY_LOGGING_H

#include <tvm/runtime/crt/platform.h>

#define TVM_CRT_LOG_LEVEL_ERROR 0
#define TVM_CRT_LOG_LEVEL_WARN 1
#define TVM_CRT_LOG_LEVEL_INFO 2
#define TVM_CRT_LOG_LEVEL_DEBUG 3

/* Shows up to 255 characters on the host. Firmware without the RPC server defines it itself. */
#ifdef __cplusplus
extern "C"
#endif
__attribute__((format(printf, 1, 2))) void TVMLogf(const char *format, ...);

#define LOG(level, ...) { (level) <= TVM_CRT_LOG_LEVEL ? TVMLogf(__VA_ARGS__) : (void)0; }
#define LOG_ERROR(...) LOG(0, __VA_ARGS__)
#define LOG_WARN(...) LOG(1, __VA_ARGS__)
#define LOG_INFO(...) LOG(2, __VA_ARGS__)
#define LOG_DEBUG(...) LOG(3, __VA_ARGS__)

#define MICRORIG_REQUIRE(holds, wording, format, ...)                                        \
  ((holds) ? (void)0                                                                         \
           : (TVMLogf("%s:%d: Check failed: %s" format, __FILE__, __LINE__, wording,         \
                      ##__VA_ARGS__),                                                        \
              TVMPlatformAbort(kTvmErrorPlatformCheckFailure)))
#define MICRORIG_COMPARE(a, relation, b, ...) \
  MICRORIG_REQUIRE((a)relation(b), #a " " #relation " " #b, ": " __VA_ARGS__)

/* An SDK may have a CHECK of its own. */
#ifndef CHECK
#define CHECK(holds) MICRORIG_REQUIRE(holds, #holds, "")
#endif
#ifndef CHECK_EQ
#define CHECK_EQ(a, b, ...) MICRORIG_COMPARE(a, ==, b, __VA_ARGS__)
#define CHECK_NE(a, b, ...) MICRORIG_COMPARE(a, !=, b, __VA_ARGS__)
#define CHECK_LT(a, b, ...) MICRORIG_COMPARE(a, <, b, __VA_ARGS__)
#define CHECK_LE(a, b, ...) MICRORIG_COMPARE(a, <=, b, __VA_ARGS__)
#define CHECK_GT(a, b, ...) MICRORIG_COMPARE(a, >, b, __VA_ARGS__)
#define CHECK_GE(a, b, ...) MICRORIG_COMPARE(a, >=, b, __VA_ARGS__)
#endif

#endif
