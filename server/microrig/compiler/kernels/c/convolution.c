static const microrig_strip ${name}_strips[] = {
$strips
};

static const microrig_window ${name}_window = $layer;

static void $name(const int8_t* input, int8_t* output, void* scratch) {
  microrig_slide(&${name}_window, input, output, scratch);
}
