/* One layout for every board. memory.ld is written from the board file. */
INCLUDE memory.ld

ENTRY(cpu_entry)

SECTIONS
{
  .vectors : { KEEP(*(.vectors)) } > VECTORS

  .text : ALIGN(4) {
    ld_text_start = .;
    *(.text .text.*)
    ld_text_end = .;
  } > FLASH

  .rodata : ALIGN(16) {
    *(.rodata .rodata.* .srodata .srodata.*)
    . = ALIGN(4);
  } > FLASH

  .ARM.exidx : { *(.ARM.exidx*) } > FLASH

  .stack (NOLOAD) : {
    ld_stack_limit = .;
    . += STACK_BYTES;
    ld_stack_top = .;
  } > RAM

  .data : ALIGN(16) {
    ld_data_start = .;
    *(.data .data.* .sdata .sdata.*)
    . = ALIGN(4);
    ld_data_end = .;
  } > RAM AT > FLASH
  ld_data_image = LOADADDR(.data);

  .bss (NOLOAD) : ALIGN(4) {
    ld_bss_start = .;
    *(.sbss .sbss.* .bss .bss.* COMMON)
    . = ALIGN(4);
    ld_bss_end = .;
  } > RAM AT > RAM

  /* Holds one request. After a fault it is free, and serves as the fault handler's stack. */
  .packet (NOLOAD) : ALIGN(16) {
    ld_packet_start = .;
    . += 1024;
    ld_packet_end = .;
  } > RAM AT > RAM

  /DISCARD/ : { *(.eh_frame .note.*) }
}
