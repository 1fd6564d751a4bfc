//! Each `#[repr(C)]` struct against the struct of `kernels/` that it mirrors.
//!
//! The Rust structs are written out as C++, whose layout `repr(C)` promises, and the compiler compares the two.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::harness::rust_files;

/// Where the kernels have another name, which is taken in Rust.
const KERNEL_NAMES: [(&str, &str); 7] = [
    ("RawWaveletMatrix", "WaveletMatrix"),
    ("RawMatches", "Matches"),
    ("RawBitIndex", "BitIndex"),
    ("RawPlainValues", "PlainValues"),
    ("RawPairs", "Pairs"),
    ("RawLists", "SegmentLists"),
    ("PieceEntry", "Piece"),
];

/// Each struct's name, and its fields' names and types.
fn mirrors(source: &str) -> impl Iterator<Item = (&str, Vec<(&str, &str)>)> {
    source.split("#[repr(C)]\n").skip(1).map(|item| {
        let (head, body) = item.split_once("\n}").unwrap().0.split_once(" {").unwrap();
        let fields =
            body.lines().filter(|line| !line.trim().starts_with("//")).filter_map(|line| line.split_once(": "));
        let fields = fields.map(|(name, kind)| (name.rsplit(' ').next().unwrap(), kind.trim_end_matches(',')));
        // The kernels' name is a keyword in Rust.
        let fields = fields.map(|(name, kind)| (if name == "input" { "in" } else { name }, kind));
        (head.rsplit(' ').next().unwrap(), fields.collect())
    })
}

/// The compiler's complaints.
fn compare(source: &str) -> String {
    let mut program = String::from("#include <cstddef>\n#include \"kernels/emulator/scheduler.cpp\"\n");
    program += "namespace rust { using DevicePtr = u64; using f64 = double; }\n";
    for name in source.split("#[repr(u32)]\n").skip(1).filter_map(|item| item.split_once(" {")?.0.rsplit(' ').next()) {
        program += &format!("namespace rust {{ using {name} = u32; }}\n");
    }
    let mut waiting: Vec<_> = mirrors(source).collect();
    // A struct must follow those that it holds.
    while let Some(next) = waiting.iter().position(|(_, fields)| {
        fields.iter().all(|(_, kind)| {
            waiting.iter().all(|(other, _)| kind.trim_start_matches('[').split(';').next() != Some(other))
        })
    }) {
        let (name, fields) = waiting.remove(next);
        let theirs = KERNEL_NAMES.iter().find(|(ours, _)| *ours == name).map_or(name, |(_, theirs)| theirs);
        let members = fields.iter().map(|(field, kind)| match kind.trim_matches(['[', ']']).split_once("; ") {
            Some((element, length)) => format!("{element} {field}[{length}];"),
            None => format!("{kind} {field};"),
        });
        program += &format!("namespace rust {{ struct {name} {{ {} }}; }}\n", members.collect::<String>());
        program += &format!("static_assert(sizeof(rust::{name}) == sizeof(::{theirs}), \"{name}\");\n");
        for (field, _) in fields.iter().filter(|(field, _)| *field != "padding") {
            program += &format!(
                "static_assert(offsetof(rust::{name}, {field}) == offsetof(::{theirs}, {field}) && \
                 sizeof(rust::{name}::{field}) == sizeof(::{theirs}::{field}), \"{name}.{field}\");\n"
            );
        }
    }
    let mut compiler = Command::new("c++");
    compiler
        .args(["-std=c++17", "-fsyntax-only", "-w", "-I.", "-xc++", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped());
    let mut compiler = compiler.spawn().unwrap();
    compiler.stdin.take().unwrap().write_all(program.as_bytes()).unwrap();
    String::from_utf8(compiler.wait_with_output().unwrap().stderr).unwrap()
}

#[test]
fn rust_and_cuda_agree_on_the_offset_and_size_of_every_field() {
    let source: String = rust_files(Path::new("src")).into_iter().map(|(_, text)| text).collect();
    assert!(mirrors(&source).count() > 30);
    let complaints = compare(&source);
    assert!(complaints.is_empty(), "{complaints}");

    let swapped = source.replace("    passes: u32,\n    pass: u32,", "    pass: u32,\n    passes: u32,");
    assert!(compare(&swapped).contains("RadixArgs.passes"));
}
