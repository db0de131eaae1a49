//! Finds the version of a crate that is being linked, and how it is compiled.
//!
//! A lock file is not reliable: `cargo install` ignores it, and a user's workspace has its own. The
//! compiler's arguments are, because they name the exact library that is linked.

use std::path::{Path, PathBuf};
use std::{env, fs};

use proc_macro::{Literal, TokenStream, TokenTree};
use toml::Table;

/// `linked!(async_std, async_io)` expands to `&[("async-std", "1.13.2"), ("async-io", "2.7.0")]`.
///
/// Each crate must be a direct dependency. Outside a real build, as in an editor, versions are `unknown`.
#[proc_macro]
pub fn linked(names: TokenStream) -> TokenStream {
    let format_entry = |name: TokenTree| {
        let name = name.to_string();
        let version =
            Literal::string(&find_linked_version(&name).unwrap_or_else(|| "unknown".into()));
        format!("({}, {version}),", Literal::string(&name.replace('_', "-")))
    };
    let names = names
        .into_iter()
        .filter(|token| matches!(token, TokenTree::Ident(_)));
    let source = format!("&[{}]", names.map(format_entry).collect::<String>());
    source
        .parse()
        .expect("the source is an array of string literals")
}

fn find_linked_version(name: &str) -> Option<String> {
    let prefix = format!("{name}=");
    let library = env::args().find_map(|arg| arg.strip_prefix(&prefix).map(PathBuf::from))?;
    // The dep-info file `tokio-HASH.d` is next to `libtokio-HASH.rlib`. Its format is
    // "TARGET: FIRST_SOURCE OTHER_SOURCES".
    let stem = library.file_stem()?.to_str()?.strip_prefix("lib")?;
    let dep_info = fs::read_to_string(library.with_file_name(format!("{stem}.d"))).ok()?;
    let sources = dep_info.split_once(": ")?.1.replace("\\ ", "\0");
    let first_source = sources.split_whitespace().next()?.replace('\0', " ");
    Path::new(&first_source)
        .ancestors()
        .find_map(read_manifest_version)
}

/// The version in the manifest in `directory`. `None` for a package that inherits its version, so that the
/// caller continues to its workspace's manifest.
fn read_manifest_version(directory: &Path) -> Option<String> {
    let manifest: Table = fs::read_to_string(directory.join("Cargo.toml"))
        .ok()?
        .parse()
        .ok()?;
    let workspace_package = manifest
        .get("workspace")
        .and_then(|table| table.get("package"));
    let mut packages = manifest.get("package").into_iter().chain(workspace_package);
    packages.find_map(|package| Some(package.get("version")?.as_str()?.to_owned()))
}

/// The compiler's `-C` options for the crate that is being compiled, as a `&[&str]`: `opt-level=3`.
///
/// A build script cannot do this, because cargo passes it neither the LTO setting nor the codegen units.
#[proc_macro]
pub fn codegen_options(_: TokenStream) -> TokenStream {
    let arguments = Vec::from_iter(env::args());
    let options = arguments
        .array_windows()
        .filter_map(|[previous, argument]| match previous == "-C" {
            true => Some(&**argument),
            false => argument.strip_prefix("-C"),
        });
    // Other options may contain paths, which must not reach a run file.
    let recorded_prefixes = [
        "opt-level=",
        "codegen-units=",
        "target-cpu=",
        "embed-bitcode=",
    ];
    let options = options.filter(|option| {
        recorded_prefixes
            .iter()
            .any(|prefix| option.starts_with(prefix))
    });
    let source = format!(
        "&[{}]",
        options
            .map(|option| format!("{},", Literal::string(option)))
            .collect::<String>()
    );
    source
        .parse()
        .expect("the source is an array of string literals")
}
