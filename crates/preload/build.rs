//! Compiles the two preloaded libraries. They are optimised in every profile, because mimalloc is measured.

use std::env;
use std::path::{Path, PathBuf};

fn main() {
    println!("cargo::rerun-if-changed=src/count.c");
    let output_directory = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let Some(include_directory) = env::var_os("DEP_MIMALLOC_INCLUDE_DIR").map(PathBuf::from) else {
        return;
    };
    let compile_library = |name: &str, source: &Path, options: &str| {
        let mut command = cc::Build::new()
            .opt_level(3)
            .debug(false)
            .warnings(false)
            .get_compiler()
            .to_command();
        command.args([
            "-shared",
            "-fPIC",
            "-s",
            "-fno-builtin-malloc",
            "-ftls-model=initial-exec",
            "-I",
        ]);
        command
            .arg(&include_directory)
            .arg(source)
            .arg("-o")
            .arg(output_directory.join(name))
            .args(options.split(' '));
        assert!(
            command.status().is_ok_and(|status| status.success()),
            "cannot compile {name}"
        );
    };
    compile_library("count.so", Path::new("src/count.c"), "-ldl");
    compile_library(
        "mimalloc.so",
        &include_directory.join("../src/static.c"),
        "-DNDEBUG -DMI_MALLOC_OVERRIDE -DMI_SHARED_LIB -DMI_SHARED_LIB_EXPORT -DMI_NO_CXX_NEW_HANDLER -fvisibility=hidden -pthread",
    );
    let header = std::fs::read_to_string(include_directory.join("mimalloc.h"))
        .expect("libmimalloc-sys ships mimalloc.h");
    let version = header.lines().find_map(|line| {
        line.strip_prefix("#define MI_MALLOC_VERSION")?
            .split_whitespace()
            .next()
    });
    println!(
        "cargo::rustc-env=RUNOFF_MIMALLOC={}",
        version.unwrap_or("unknown")
    );
}
