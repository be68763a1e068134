//! The commands of the manual, for the guests that run them word for word.

use std::fs;

use anyhow::{Result, ensure};

use crate::guest::Tree;
use crate::shell;

/// Writes each command of the `sh` blocks on some pages as a line of a file, and once for all pages.
/// A page's name may end in `#` and a heading. A block that no guest can run is marked `bash` instead.
pub fn stage(tree: &Tree, file: &str, pages: &[&str]) -> Result<()> {
    let mut commands = Vec::new();
    for page in pages {
        let (path, heading) = page.split_once('#').unwrap_or((page, ""));
        let text = fs::read_to_string(shell::workspace().join(path))?.replace("\\\n", "");
        let sections = text
            .split("\n##")
            .filter(|it| it.trim_start_matches(['#', ' ']).starts_with(heading));
        let blocks = sections
            .flat_map(|it| it.split("```sh\n").skip(1))
            .filter_map(|it| it.split("```").next());
        let lines = Vec::from_iter(
            blocks
                .flat_map(str::lines)
                .filter_map(|it| it.split(" # ").next())
                .map(str::trim),
        );
        ensure!(!lines.is_empty(), "{page} has no command");
        let new = Vec::from_iter(
            lines
                .into_iter()
                .filter(|it| !it.is_empty() && !commands.contains(&format!("{it}\n"))),
        );
        commands.extend(new.into_iter().map(|it| format!("{it}\n")));
    }
    tree.write("/usr/local/bin/sudo", "#!/bin/sh\nexec \"$@\"\n")?;
    tree.write(file, &commands.concat())
}
