//! Reads the files that a private parameter names: a request's body, and the lines of a `{line:FILE}`.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

const MAX_FILE_SIZE: u64 = 16 << 20;

fn read_bytes(path: &Path, hint: &str) -> Result<Vec<u8>> {
    let name = path.display();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {name}; {hint}"))?;
    ensure!(
        bytes.len() as u64 <= MAX_FILE_SIZE,
        "{name} is over 16 MiB; pass a smaller file"
    );
    bytes.shrink_to_fit();
    Ok(bytes)
}

fn decode_text(path: &Path, bytes: &[u8]) -> Result<String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    ensure!(
        !is_malformed,
        "{} is not Unicode text; save it as UTF-8",
        path.display()
    );
    Ok(text.into_owned())
}

/// Reads a body. JSON is converted to UTF-8 without a byte-order mark, however an editor saved it.
pub fn read_body_file(path: &Path) -> Result<Vec<u8>> {
    let bytes = read_bytes(path, "after @, pass the name of a file")?;
    match path
        .extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
    {
        true => Ok(decode_text(path, &bytes)?.into()),
        false => Ok(bytes),
    }
}

/// Reads the non-empty lines of a file, and returns them trimmed, with a line feed between them.
pub fn read_line_file(path: &Path) -> Result<Vec<u8>> {
    let name = path.display();
    let text = decode_text(
        path,
        &read_bytes(path, "in {line:FILE}, pass the name of a file")?,
    )?;
    let mut lines = Vec::new();
    for (line, number) in text.lines().flat_map(|line| line.split('\r')).zip(1..) {
        ensure!(
            !line.contains(|character: char| character.is_control() && character != '\t'),
            "line {number} of {name} has a control character; remove it"
        );
        lines.extend(Some(line.trim()).filter(|line| !line.is_empty()));
    }
    ensure!(
        !lines.is_empty(),
        "{name} is empty; write one value on each line"
    );
    Ok(lines.join("\n").into())
}
