//! The events that the Arm architecture defines, under hiperf's names without the prefix `raw-`.

#[rustfmt::skip]
pub(crate) const EVENTS: &[(u64, &str)] = &[
    (0x0, "sw-incr"), (0x1, "l1-icache-refill"), (0x2, "l1-itlb-refill"), (0x3, "l1-dcache-refill"),
    (0x4, "l1-dcache"), (0x5, "l1-dtlb-refill"), (0x6, "load-retired"), (0x7, "store-retired"),
    (0x8, "instruction-retired"), (0x9, "exception-taken"), (0xa, "exception-return"),
    (0xb, "cid-write-retired"), (0xc, "pc-write-retired"), (0xd, "br-immed-retired"),
    (0xe, "br-return-retired"), (0xf, "unaligned-ldst-retired"), (0x10, "br-mis-pred"), (0x11, "cpu-cycles"),
    (0x12, "br-pred"), (0x13, "mem-access"), (0x14, "l1-icache"), (0x15, "l1-dcache-wb"), (0x16, "l2-dcache"),
    (0x17, "l2-dcache-refill"), (0x18, "l2-dcache-wb"), (0x19, "bus-access"), (0x1a, "memory-error"),
    (0x1b, "inst-spec"), (0x1c, "ttbr-write-retired"), (0x1d, "bus-cycles"), (0x1f, "l1-dcache-allocate"),
    (0x20, "l2-dcache-allocate"), (0x21, "br-retired"), (0x22, "br-mis-pred-retired"),
    (0x23, "stall-frontend"), (0x24, "stall-backend"), (0x25, "l1-dtlb"), (0x26, "l1-itlb"),
    (0x27, "l2-icache"), (0x28, "l2-icache-refill"), (0x29, "l3-dcache-allocate"), (0x2a, "l3-dcache-refill"),
    (0x2b, "l3-dcache"), (0x2c, "l3-dcache-wb"), (0x2d, "l2-dtlb-refill"), (0x2e, "l2-itlb-refill"),
    (0x2f, "l2-dtlb"), (0x30, "l2-itlb"), (0x31, "remote-access"), (0x32, "ll-cache"),
    (0x33, "ll-cache-miss"), (0x34, "dtlb-walk"), (0x35, "itlb-walk"), (0x36, "ll-cache-rd"),
    (0x37, "ll-cache-miss-rd"), (0x38, "remote-access-rd"), (0x39, "l1d-cache-lmiss-rd"),
    (0x3a, "op-retired"), (0x3b, "op-spec"), (0x3c, "stall"), (0x3d, "stall-slot-backend"),
    (0x3e, "stall-slot-frontend"), (0x3f, "stall-slot"), (0x40, "l1d-cache-rd"), (0x41, "l1d-cache-wr"),
    (0x42, "l1d-cache-refill-rd"), (0x43, "l1d-cache-refill-wr"), (0x44, "l1d-cache-refill-inner"),
    (0x45, "l1d-cache-refill-outer"), (0x46, "l1d-cache-wb-victim"), (0x47, "l1d-cache-wb-clean"),
    (0x48, "l1d-cache-inval"), (0x4c, "l1d-tlb-refill-rd"), (0x4d, "l1d-tlb-refill-wr"), (0x4e, "l1d-tlb-rd"),
    (0x4f, "l1d-tlb-wr"), (0x50, "l2d-cache-rd"), (0x51, "l2d-cache-wr"), (0x52, "l2d-cache-refill-rd"),
    (0x53, "l2d-cache-refill-wr"), (0x56, "l2d-cache-wb-victim"), (0x57, "l2d-cache-wb-clean"),
    (0x58, "l2d-cache-inval"), (0x5c, "l2d-tlb-refill-rd"), (0x5d, "l2d-tlb-refill-wr"), (0x5e, "l2d-tlb-rd"),
    (0x5f, "l2d-tlb-wr"), (0x60, "bus-access-rd"), (0x61, "bus-access-wr"), (0x62, "bus-access-shared"),
    (0x63, "bus-access-not-shared"), (0x64, "bus-access-normal"), (0x65, "bus-access-periph"),
    (0x66, "mem-access-rd"), (0x67, "mem-access-wr"), (0x68, "unaligned-ld-spec"),
    (0x69, "unaligned-st-spec"), (0x6a, "unaligned-ldst-spec"), (0x6c, "ldrex-spec"),
    (0x6d, "strex-pass-spec"), (0x6e, "strex-fail-spec"), (0x6f, "strex-spec"), (0x70, "ld-spec"),
    (0x71, "st-spec"), (0x72, "ldst-spec"), (0x73, "dp-spec"), (0x74, "ase-spec"), (0x75, "vfp-spec"),
    (0x76, "pc-write-spec"), (0x77, "crypto-spec"), (0x78, "br-immed-spec"), (0x79, "br-return-spec"),
    (0x7a, "br-indirect-spec"), (0x7c, "isb-spec"), (0x7d, "dsb-spec"), (0x7e, "dmb-spec"),
    (0x81, "exc-undef"), (0x82, "exc-svc"), (0x83, "exc-pabort"), (0x84, "exc-dabort"), (0x86, "exc-irq"),
    (0x87, "exc-fiq"), (0x88, "exc-smc"), (0x8a, "exc-hvc"), (0x8b, "exc-trap-pabort"),
    (0x8c, "exc-trap-dabort"), (0x8d, "exc-trap-other"), (0x8e, "exc-trap-irq"), (0x8f, "exc-trap-fiq"),
    (0x90, "rc-ld-spec"), (0x91, "rc-st-spec"), (0xa0, "l3d-cache-rd"), (0xa1, "l3d-cache-wr"),
    (0xa2, "l3d-cache-refill-rd"), (0xa3, "l3d-cache-refill-wr"), (0xa6, "l3d-cache-wb-victim"),
    (0xa7, "l3d-cache-wb-clean"), (0xa8, "l3d-cache-inval"), (0x4000, "sample-pop"), (0x4001, "sample-feed"),
    (0x4002, "sample-filtrate"), (0x4003, "sample-collision"), (0x4004, "cnt-cycles"),
    (0x4005, "stall-backend-mem"), (0x4006, "l1i-cache-lmiss"), (0x4009, "l2d-cache-lmiss-rd"),
    (0x400a, "l2i-cache-lmiss"), (0x400b, "l3d-cache-lmiss-rd"), (0x8002, "sve-inst-retired"),
    (0x8006, "sve-inst-spec"),
];

/// Whether a processor says in its `PMCEID` registers, and so in sysfs, that it has the event. One that it
/// lacks can still be opened, and counts nothing.
pub(crate) fn is_advertised_if_present(code: u64) -> bool {
    matches!(code, 0x1..0x40 | 0x4000..0x4040)
}
