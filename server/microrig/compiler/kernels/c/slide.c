/* Part of an output row. Offsets are bytes from the start of a row. */
typedef struct {
  int32_t input_offset;
  int32_t before, inside, after; /* columns to stage: left of, in and right of the image */
  int32_t output_offset;
  int32_t pixels;
} microrig_strip;

typedef struct {
  microrig_stage* stage;
  microrig_arithmetic* arithmetic;
  const void* constants;
  const microrig_strip* strips;
  int32_t strip_count, batches;
  int32_t height, out_height, window_height, stride, dilation, padding_top; /* rows */
  int32_t row_bytes, out_row_bytes;
  int32_t column_step; /* bytes of input from one staged column to the next */
  int32_t staged_pixel_bytes, staged_column_bytes;
  int32_t blank_bytes; /* a pixel of padding at the start of scratch; 0 if there is no padding */
  int32_t zero_point;
} microrig_window;

static void microrig_stage_sides(const microrig_window* window, const microrig_strip* strip,
                                 int8_t* scratch) {
  const int32_t right = (strip->before + strip->inside) * window->staged_column_bytes;
  for (int32_t row = 0; row < window->window_height; ++row) {
    int8_t* to = scratch + window->blank_bytes + row * window->staged_pixel_bytes;
    if (strip->before) window->stage(scratch, 0, to, strip->before);
    if (strip->after) window->stage(scratch, 0, to + right, strip->after);
  }
}

static void microrig_stage_inside(const microrig_window* window, const microrig_strip* strip,
                                  const int8_t* image, int32_t y, int8_t* scratch) {
  int8_t* to = scratch + window->blank_bytes + strip->before * window->staged_column_bytes;
  for (int32_t row = 0; row < window->window_height; ++row) {
    if (y >= 0 && y < window->height) {
      window->stage(image + y * window->row_bytes + strip->input_offset, window->column_step, to,
                    strip->inside);
    } else {
      window->stage(scratch, 0, to, strip->inside);
    }
    y += window->dilation;
    to += window->staged_pixel_bytes;
  }
}

static __attribute__((noinline)) void microrig_slide(const microrig_window* window,
                                                     const int8_t* image, int8_t* out,
                                                     void* scratch) {
  const uint32_t blank = (uint8_t)window->zero_point * UINT32_C(0x01010101);
  for (int32_t word = 0; word < window->blank_bytes / 4; ++word) {
    ((microrig_word*)scratch)[word] = blank;
  }
  const microrig_strip* previous = 0;
  for (int32_t batch = 0; batch < window->batches; ++batch) {
    for (int32_t y = 0; y < window->out_height; ++y) {
      for (int32_t index = 0; index < window->strip_count; ++index) {
        const microrig_strip* strip = &window->strips[index];
        if (strip != previous) microrig_stage_sides(window, strip, scratch);
        previous = strip;
        if (strip->inside) {
          microrig_stage_inside(window, strip, image, y * window->stride - window->padding_top,
                                scratch);
        }
        window->arithmetic((int8_t*)scratch + window->blank_bytes, out + strip->output_offset,
                           strip->pixels, window->constants);
      }
      out += window->out_row_bytes;
    }
    image += window->height * window->row_bytes;
  }
}
