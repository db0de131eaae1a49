//! Fails the build with an actionable message on systems where glommio's C library would fail to compile.
//!
//! That library looks for `struct open_how` with `_GNU_SOURCE`, and is then compiled without it. A crate
//! cannot set flags for the build of its dependency. The check is here because every adapter depends on
//! this crate, so cargo runs it before it compiles glommio.

use std::env;
use std::io::Write;
use std::process::{Command, Stdio};

const PROBE_SOURCE: &[u8] = b"#include <fcntl.h>\nstruct open_how how;\nint size = sizeof how;\n";

fn read_env_var(name: &str) -> String {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).unwrap_or_default()
}

/// Whether `<fcntl.h>` defines `struct open_how` when compiled with `flags`.
fn has_open_how(flags: &str) -> bool {
    let compiler = Some(read_env_var("CC")).filter(|compiler| !compiler.is_empty());
    let command_line = format!(
        "{} {flags} -fsyntax-only -x c -",
        compiler.as_deref().unwrap_or("cc")
    );
    let mut shell = Command::new("sh");
    shell
        .args(["-c", &command_line])
        .stdin(Stdio::piped())
        .stderr(Stdio::null());
    shell.spawn().is_ok_and(|mut child| {
        child
            .stdin
            .take()
            .map(|mut stdin| stdin.write_all(PROBE_SOURCE));
        child.wait().is_ok_and(|status| status.success())
    })
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var_os("CARGO_FEATURE_GLOMMIO").is_some()
        && has_open_how(&format!("-D_GNU_SOURCE {}", read_env_var("LDFLAGS")))
        && !has_open_how(&read_env_var("CFLAGS"))
    {
        println!(
            "cargo::error=glommio does not compile with this system's C headers. Run `export LDFLAGS=-D_LINUX_OPENAT2_H` \
             and build again, or leave out runoff's feature `glommio`."
        );
    }
}
