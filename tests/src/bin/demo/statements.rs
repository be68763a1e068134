//! The statements with which the tour ends: its own node's, and those of a made-up month.

use std::io::Write;
use std::path::Path;

use anyhow::{Result, ensure};
use gpuledger_tests::{made_up_month, write};

use crate::scene::Scene;

pub fn write_all(scene: &Scene, folder: &Path, out: &mut impl Write) -> Result<()> {
    let (records, rates) = (
        scene.node.path("month.jsonl"),
        scene.node.path("rates.yaml"),
    );
    write(&records, made_up_month());
    write(&rates, include_str!("../../../../deploy/rates.yaml"));
    let month = format!(
        "--month 2026-11 --rates {} --by payer --unallocated spread",
        rates.display()
    );
    writeln!(
        out,
        "\n>>> Statements to mail or print, by `report -o html --split`. Open these in a browser:\n"
    )?;
    for (name, source, flags, issuer) in [
        (
            "node",
            scene.state_folder(),
            "--by namespace --price H100=3600 --price 1200",
            "the demo's simulated node",
        ),
        (
            "month",
            records,
            &month,
            "a made-up fleet, with made-up prices",
        ),
    ] {
        let mut command = scene
            .node
            .command(&["report", "-o", "html", "--strict", "--issuer", issuer]);
        let output = command
            .args(flags.split(' '))
            .arg(source)
            .arg("--split")
            .arg(folder.join(name))
            .output()?;
        ensure!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        writeln!(
            out,
            "{}  from {issuer}",
            folder.join(name).join("index.html").display()
        )?;
    }
    Ok(())
}
