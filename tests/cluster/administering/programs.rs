//! The programs find each other, or say which one is missing.

use std::process::Command;

use rota_system::Program;

use crate::harness::copy_programs;

#[test]
fn a_missing_program_is_named() {
    let dir = tempfile::tempdir().unwrap();
    let complaint_about = |words: &[&str]| {
        let output = Command::new(dir.path().join("rota")).args(words).current_dir(&dir).output().unwrap();
        assert!(!output.status.success());
        String::from_utf8(output.stderr).unwrap()
    };
    copy_programs(&[Program::Commands], dir.path());
    assert!(complaint_about(&["controller", "--dir=."]).contains("/rota-controller; install these programs"));
    assert!(complaint_about(&["agent", "--dir=."]).contains("/rota-agent; install these programs"));

    copy_programs(&[Program::Agent], dir.path());
    let agent = ["agent", "--dir=.", "--socket=agent.sock"];
    assert!(complaint_about(&agent).contains("/rota-supervisor; install these programs"));
}
