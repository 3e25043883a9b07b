//! Tests the ELF type and dynamic linking of the binary.
#![cfg(all(target_os = "linux", target_env = "gnu", target_pointer_width = "64"))]

use std::fs::File;
use std::os::unix::fs::FileExt as _;

const ET_DYN: u16 = 3;
const PT_INTERP: u32 = 3;

fn read_bytes<const N: usize>(file: &File, offset: u64) -> [u8; N] {
    let mut bytes = [0; N];
    file.read_exact_at(&mut bytes, offset).unwrap();
    bytes
}

/// Checks both properties, because a static glibc crashes when it loads an NSS module, and ASLR
/// requires PIE.
#[test]
fn binary_is_position_independent_and_dynamically_linked() {
    let binary = File::open(env!("CARGO_BIN_EXE_orch")).unwrap();
    // The offsets are those of `e_type`, `e_phoff`, `e_phentsize` and `e_phnum` in `Elf64_Ehdr`.
    let object_type = u16::from_ne_bytes(read_bytes(&binary, 16));
    let table_offset = u64::from_ne_bytes(read_bytes(&binary, 32));
    let entry_size = u64::from(u16::from_ne_bytes(read_bytes(&binary, 54)));
    let entry_count = u64::from(u16::from_ne_bytes(read_bytes(&binary, 56)));
    let segment_types: Vec<u32> = (0..entry_count)
        .map(|index| u32::from_ne_bytes(read_bytes(&binary, table_offset + index * entry_size)))
        .collect();
    assert_eq!(object_type, ET_DYN, "the binary is not position-independent");
    assert!(segment_types.contains(&PT_INTERP), "no PT_INTERP segment in {segment_types:?}");
}
