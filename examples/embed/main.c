/* Runs two int8 classifiers in one program, with nothing from microrig but their generated C. */
#include <stdio.h>

#include "first.h"
#include "second.h"

static int load(const char* path, int8_t* input, size_t count) {
  FILE* file = fopen(path, "rb");
  if (file == NULL) {
    perror(path);
    return 0;
  }
  const int exact = fread(input, 1, count, file) == count && fgetc(file) == EOF;
  fclose(file);
  if (!exact) fprintf(stderr, "%s: expected %zu bytes\n", path, count);
  return exact;
}

static void report(const char* model, const int8_t* scores, int count, float scale, int zero) {
  int best = 0;
  for (int index = 1; index < count; ++index) {
    if (scores[index] > scores[best]) best = index;
  }
  printf("%s: class %d, score %.3f\n", model, best, (double)(scale * (float)(scores[best] - zero)));
}

int main(int count, char** arguments) {
  if (count != 3) {
    fprintf(stderr, "usage: %s FIRST_INPUT.bin SECOND_INPUT.bin\n", arguments[0]);
    return 2;
  }
  if (!load(arguments[1], first_input0(), FIRST_INPUT0_COUNT)) return 1;
  if (!load(arguments[2], second_input0(), SECOND_INPUT0_COUNT)) return 1;
  if (first_run() != 0 || second_run() != 0) return 1;
  report("first", first_output0(), FIRST_OUTPUT0_COUNT, FIRST_OUTPUT0_SCALE,
         FIRST_OUTPUT0_ZERO_POINT);
  report("second", second_output0(), SECOND_OUTPUT0_COUNT, SECOND_OUTPUT0_SCALE,
         SECOND_OUTPUT0_ZERO_POINT);
  return 0;
}
