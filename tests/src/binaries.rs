//! Where the agent and the simulated library are.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

/// `GPULEDGER_TEST_AGENT`, or else this checkout's, freshly built.
pub fn agent() -> PathBuf {
    locate("GPULEDGER_TEST_AGENT", "gpuledger")
}

/// `GPULEDGER_TEST_PLUGIN`, or else this checkout's, freshly built.
pub fn plugin() -> PathBuf {
    locate("GPULEDGER_TEST_PLUGIN", "kubectl-gpuledger")
}

/// `GPULEDGER_TEST_NVML`, or else this checkout's, freshly built.
pub fn library() -> PathBuf {
    locate("GPULEDGER_TEST_NVML", "libnvml_sim.so")
}

/// `GPULEDGER_TEST_HOLDER`, or else this checkout's, freshly built.
pub fn holder() -> PathBuf {
    locate("GPULEDGER_TEST_HOLDER", "holder")
}

/// `GPULEDGER_TEST_XTASK`, or else this checkout's, freshly built.
pub fn xtask() -> PathBuf {
    locate("GPULEDGER_TEST_XTASK", "xtask")
}

/// A program in `GPULEDGER_TOOLS`' `bin` folder or on `PATH`.
pub fn tool(name: &str) -> Option<PathBuf> {
    let default = || Some(env::home_dir()?.join(".cache/gpuledger/tools"));
    let tools = env::var_os("GPULEDGER_TOOLS").map(PathBuf::from);
    let path = env::var_os("PATH").unwrap_or_default();
    let tools = tools.or_else(default).map(|tools| tools.join("bin"));
    let folders = tools.into_iter().chain(env::split_paths(&path));
    folders.map(|it| it.join(name)).find(|it| it.is_file())
}

fn locate(variable: &str, name: &str) -> PathBuf {
    static BUILT: LazyLock<Vec<PathBuf>> = LazyLock::new(build);
    let built = || BUILT.iter().find(|path| path.ends_with(name)).cloned();
    let given = env::var_os(variable).and_then(|path| std::path::absolute(path).ok());
    given
        .or_else(built)
        .unwrap_or_else(|| panic!("cargo built no {name}; name it in {variable}"))
}

/// `cargo test` doesn't build another package's binary for a test, so it could be absent or stale.
fn build() -> Vec<PathBuf> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    // With a test among the targets, the features are those of `cargo test`, and little is rebuilt.
    cargo.args(["build", "--workspace", "--lib", "--bins", "--test", "e2e"]);
    cargo.arg("--message-format=json-render-diagnostics");
    cargo.args((!cfg!(debug_assertions)).then_some("--release"));
    cargo.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")));
    // Build scripts watch the variables that cargo has set for this test.
    cargo.env_remove("OUT_DIR");
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    let output = cargo.output().unwrap_or_else(|error| {
        panic!("can't run cargo ({error}); set GPULEDGER_TEST_AGENT and GPULEDGER_TEST_NVML")
    });
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "can't build the agent:\n{errors}");
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let files = messages.flatten().filter_map(|mut message| {
        serde_json::from_value::<Vec<PathBuf>>(message["filenames"].take()).ok()
    });
    files.flatten().collect()
}
