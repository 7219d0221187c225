/* Arm's MPS2 board with the AN386 image, as qemu has it. */
MEMORY {
  CODE (rx) : ORIGIN = 0x00000000, LENGTH = 4M
  STACK (rw) : ORIGIN = 0x20000000, LENGTH = 4M
  DATA (rw) : ORIGIN = 0x21000000, LENGTH = 16M
}

ENTRY(reset)

SECTIONS {
  .text : {
    KEEP(*(.vectors))
    *(.text* .rodata*)
    . = ALIGN(4);
    __init_array_start = .;
    KEEP(*(SORT(.init_array.*) .init_array))
    __init_array_end = .;
  } > CODE
  .ARM.exidx : {
    __exidx_start = .;
    *(.ARM.exidx*)
    __exidx_end = .;
  } > CODE
  /* qemu loads these in place, so start-up has nothing to copy or to clear. */
  .data : { *(.data*) } > DATA
  .bss : {
    *(.bss* COMMON)
    . = ALIGN(8);
    end = .;
  } > DATA
}

data_limit = ORIGIN(DATA) + LENGTH(DATA);
stack_limit = ORIGIN(STACK);
stack_top = ORIGIN(STACK) + LENGTH(STACK);
