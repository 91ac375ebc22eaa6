MICRORIG_INLINE void ROUTINE_lanes(const int8_t* corner, $result* out, int32_t rows,
                                   int32_t columns, int lanes) {
  int32_t totals[$lanes];
  $lane_loop
  for (int lane = 0; lane < lanes; ++lane) totals[lane] = $initial;
  for (int32_t row = 0; row < rows; ++row) {
    for (int32_t column = 0; column < columns; ++column) {
      const int8_t* pixel = corner + row * $row_bytes + column * $channels;
      $lane_loop
      for (int lane = 0; lane < lanes; ++lane) {
        const int32_t total = totals[lane], value = pixel[lane];
        totals[lane] = $combined;
      }
    }
  }
  $lane_loop
  for (int lane = 0; lane < lanes; ++lane) {
    const int32_t total = totals[lane];
    out[lane] = ($result)($finished);
  }
}

static void ROUTINE(const int8_t* corner, $result* out, int32_t rows, int32_t columns) {
  int32_t first = 0;
  for (; first + $lanes <= $channels; first += $lanes) {
    ROUTINE_lanes(corner + first, out + first, rows, columns, $lanes);
  }
  ROUTINE_lanes(corner + first, out + first, rows, columns, $channels % $lanes);
}
