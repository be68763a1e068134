//! The check that GPU Operator has not left the agent without the driver.

use anyhow::{Result, anyhow};

use super::verdicts::{Check, Report};
use crate::model::Pause;

pub fn check_pause(report: &mut Report, name: &'static str, pause: Option<Pause>) -> Result<()> {
    let Some(pause) = pause else {
        return Ok(());
    };
    let check = Check {
        name,
        vital: pause.is_overdue(),
        lost: "all use on this node, for as long as the agent lets go of the driver.",
        mend: "wait for GPU Operator's work to end. If it is stuck, set that label to true.",
    };
    let (minutes, cause) = (pause.age.as_secs() / 60, pause.cause);
    report.add(
        check,
        Err(anyhow!("has lasted {minutes} minutes or more: {cause}")),
    )
}
