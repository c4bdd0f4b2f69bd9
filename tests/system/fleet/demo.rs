//! `scripts/demo --fleet`.

use std::path::Path;

use nix::sys::signal::Signal;

use super::*;

#[test]
fn the_demo_names_the_host_at_fault_and_cleans_up() {
    let mut demo =
        Process::spawn(Command::new(format!("{ROOT}/scripts/demo")).arg("--fleet").env("GWHEALTH", GWHEALTH));
    let mut shown = String::new();
    while !shown.contains("until Ctrl-C") {
        assert!(demo.0.try_wait().unwrap().is_none(), "the demo ended early: {shown}");
        shown += &(demo.read_line() + "\n");
    }
    assert!(shown.contains("Host pod-b") && shown.contains("The host is pod-c"), "{shown}");
    let folder = shown
        .split_whitespace()
        .find(|word| word.contains("/gwhealth-fleet."))
        .unwrap()
        .trim_end_matches('.');
    let server = std::fs::read_to_string(format!("{folder}/postgres/postmaster.pid")).unwrap();
    demo.signal(Signal::SIGTERM);
    assert_eq!(demo.wait(), Some(0));
    assert!(!Path::new(folder).exists() && !Path::new("/proc").join(server.lines().next().unwrap()).exists());
}
