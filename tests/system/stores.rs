//! Where stores are when none is named, and how the commands find them.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use gwhealth::Integration;
use serde_json::{Value, json};

use crate::support::*;

const DEFAULT: &str = ".local/state/gwhealth/health.db";
const LITELLM: &str = ".local/state/gwhealth/litellm-0123456789ab.db";
const OPENCLAW: &str = ".openclaw-work/gwhealth/health.db";

/// With no store named, and the scratch folder as its home.
fn at_home(home: &Store, program: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.args(arguments).env_clear().env("HOME", home.folder.path()).current_dir(&home.folder);
    command
}

fn run_at_home(home: &Store, arguments: &[&str]) -> Ran {
    run(&mut at_home(home, GWHEALTH.as_ref(), arguments), "")
}

fn record(home: &Store, db: &str, model: &str) {
    let events = [json!({ "type": "started", "modelId": model }), error(model, 500, now())];
    run(&mut home.command(&["record", "--db", db]), lines(events)).ok();
}

#[test]
fn a_read_command_takes_the_one_store_in_use_and_never_guesses_among_several() {
    let home = Store::new();
    let errors = || run_at_home(&home, &["errors", "--json"]);
    let missing = errors();
    assert!(missing.code == 1 && !missing.stderr.contains("serve"), "{missing:?}");
    home.run(&["retention", "--details", "1d", "--db", DEFAULT]).ok();
    assert!(errors().stderr.contains("nothing has ever been recorded"));

    record(&home, LITELLM, "lite/llm");
    let found = errors();
    assert!(found.stdout.contains("lite/llm") && found.stderr.contains(LITELLM), "{found:?}");
    assert!(run_at_home(&home, &["retention", "--details", "2d"]).stderr.contains(LITELLM));
    assert!(run_at_home(&home, &["retention"]).stdout.contains("7d"));

    record(&home, OPENCLAW, "open/claw");
    let (stopped, probed) = (errors(), run_at_home(&home, &["probe"]));
    assert_eq!((stopped.code, stopped.stdout.as_str(), probed.code), (1, "", 3));
    assert!([LITELLM, OPENCLAW].iter().all(|db| stopped.stderr.contains(db) && probed.stdout.contains(db)));
    assert_eq!(run_at_home(&home, &["errors", "--db", OPENCLAW]).stderr, "");

    record(&home, DEFAULT, "the/default");
    let chosen = errors();
    assert!(chosen.stdout.contains("the/default") && chosen.stderr.contains(OPENCLAW), "{chosen:?}");
}

#[test]
fn stores_lists_each_with_its_models_workers_and_last_event() {
    let mut home = Store::new();
    record(&home, LITELLM, "lite/llm");
    home.db = home.file(OPENCLAW);
    let _worker = home.worker("w");
    fs::write(home.file(DEFAULT), "not a store").unwrap();
    let listed = run_at_home(&home, &["stores", "--json"]).ok();
    let rows: Vec<Value> = listed.lines().map(|row| serde_json::from_str(row).unwrap()).collect();
    let gist = |row: &Value| {
        json!([
            row["kind"],
            row["models"],
            row["liveWorkers"],
            row["lastEventAt"].is_string(),
            row["error"].is_string()
        ])
    };
    let wanted = [
        json!(["default", [], null, false, true]),
        json!(["LiteLLM", ["lite/llm"], 0, true, false]),
        json!(["OpenClaw", [PRIMARY], 1, true, false]),
    ];
    assert_eq!(rows.iter().map(gist).collect::<Vec<_>>(), wanted);
    assert_eq!(rows[2]["path"], home.db.to_str().unwrap());
}

#[test]
#[ignore = "another test runs it, in an environment of its own"]
fn prints_the_integrations_stores() {
    gwhealth::log::to_stderr();
    let (config, state_dir) = (Path::new("/etc/litellm/../config.yaml"), Path::new(".openclaw"));
    for integration in [Integration::LiteLlm { config }, Integration::OpenClaw { state_dir }] {
        println!("\nstore {}", integration.store_path().display());
    }
    gwhealth::log::flush(TIMEOUT);
}

#[test]
fn an_integration_whose_folder_is_refused_or_unwritable_uses_a_private_one_that_is_found() {
    let (home, shim) = (Store::new(), Shim::build());
    let ask = |variables: &[(&str, &Path)]| {
        let arguments = ["--ignored", "--nocapture", "--exact", "stores::prints_the_integrations_stores"];
        let mut command = at_home(&home, &std::env::current_exe().unwrap(), &arguments);
        command
            .env("LD_PRELOAD", shim.path())
            .env("FAKE_MAGIC", "0x6a656a63")
            .envs(variables.iter().copied());
        let ran = run(&mut command, "");
        let stores = ran.stdout.lines().filter_map(|line| line.strip_prefix("store "));
        let stores: Vec<_> =
            stores.map(|path| path.replace(home.folder.path().to_str().unwrap(), "~")).collect();
        (stores, ran.stderr)
    };
    let litellm = "~/.local/state/gwhealth/litellm-55d2e2cc1eed.db";
    assert_eq!(ask(&[]), (vec![litellm.into(), "~/.openclaw/gwhealth/health.db".into()], String::new()));
    assert_eq!(ask(&[("GWHEALTH_DB", "own.db".as_ref())]).0, ["~/own.db"; 2]);

    let (refused, log) = ask(&[("FAKE_UNDER", &home.file(".openclaw"))]);
    assert!(
        refused[1].starts_with("~/.local/state/gwhealth/openclaw-") && log.contains("Docker Desktop"),
        "{log}"
    );
    fs::remove_dir_all(home.file(".openclaw")).unwrap();
    fs::write(home.file(".openclaw"), "no folder").unwrap();
    assert_eq!(ask(&[]).0, refused);
    record(&home, &refused[1][2..], "open/claw");
    assert!(run_at_home(&home, &["errors"]).stdout.contains("open/claw"));
}

/// A copy of the command that any user may run.
fn share_command(home: &Store) -> std::path::PathBuf {
    fs::set_permissions(home.folder.path(), Permissions::from_mode(0o777)).unwrap();
    run(Command::new("cp").arg(GWHEALTH).arg(home.folder.path()), "").ok();
    home.file("gwhealth")
}

#[test]
#[ignore = "needs root"]
fn what_root_makes_in_a_users_home_is_that_users() {
    const USER: u32 = 61_004;
    let home = Store::new();
    chown(home.folder.path(), Some(USER), Some(USER)).unwrap();
    run_at_home(&home, &["record", "error"]).ok();
    run(at_home(&home, &share_command(&home), &["record", "error"]).uid(USER).gid(USER), "").ok();
    assert_eq!(fs::metadata(home.file(".local")).unwrap().uid(), USER);
}

#[test]
#[ignore = "needs root"]
fn a_user_with_no_home_gets_a_private_folder_and_is_told() {
    let (work, user) = (Store::new(), 100_000 + std::process::id());
    let (program, private) = (share_command(&work), format!("/var/tmp/gwhealth-{user}"));
    let homeless =
        |arguments| run(at_home(&work, &program, arguments).env_remove("HOME").uid(user).gid(user), "");
    let (recorded, listed) = (homeless(&["record", "error"]), homeless(&["stores"]));
    let mode = fs::metadata(&private).map(|folder| folder.mode() & 0o777);
    fs::remove_dir_all(&private).unwrap();
    assert!(recorded.code == 0 && recorded.stderr.contains("temporary folder"), "{recorded:?}");
    assert!(listed.stdout.contains(&private), "{listed:?}");
    assert_eq!((mode.unwrap(), work.file_names()), (0o700, vec!["gwhealth".into()]));
}
