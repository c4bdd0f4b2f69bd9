//! Runs every `console` block of the manual.
//!
//! A page is one bash session, in a scratch folder and a network of its own. A `$ ` line starts a command, which goes
//! on until bash finds it whole. The lines after it are its output and errors, where `…` stands for anything. A command
//! that shows no output must succeed. One that ends in `&` is not heard, and if it is a `serve` it gets to listen first.

use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use gwhealth::WarningCode;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use strum::IntoEnumIterator;

use crate::support::*;

/// Ends a command's output, and then its exit code.
const MARK: char = '\u{1e}';

#[derive(Debug, PartialEq)]
struct Step {
    command: String,
    output: String,
}

fn steps(page: &str) -> Vec<Step> {
    let mut steps = Vec::<Step>::new();
    let mut lines = page.lines();
    while let Some(fence) = lines.find(|line| line.trim() == "```console") {
        let indent = fence.trim_end_matches("```console");
        let block = lines.by_ref().take_while(|line| line.trim() != "```");
        let mut block = block.map(|line| line.strip_prefix(indent).unwrap_or(line));
        while let Some(line) = block.next() {
            let Some(mut command) = line.strip_prefix("$ ").map(String::from) else {
                steps.last_mut().expect("output before any command").output += &format!("{line}\n");
                continue;
            };
            while command.ends_with('\\') || !run(Command::new("bash").arg("-n"), &command).stderr.is_empty()
            {
                command =
                    format!("{command}\n{}", block.next().unwrap_or_else(|| panic!("unfinished: {line}")));
            }
            steps.push(Step { command, output: String::new() });
        }
    }
    steps
}

fn script(steps: &[Step]) -> String {
    let mut script = format!(
        "ip link set lo up
         mark() {{ local code=$?; printf '{MARK}%s{MARK}' $code; return $code; }}\n"
    );
    for Step { command, .. } in steps {
        let is_background = command.split(" #").next().is_some_and(|code| code.trim_end().ends_with('&'));
        script += &match (is_background, command.contains(" serve")) {
            (false, _) => format!("{command}\nmark\n"),
            (true, false) => format!("{{ {command}\n}} &>/dev/null; mark\n"),
            (true, true) => format!(
                "{{ {command}\n}} &>/dev/null
                 while ! ss -Hltnp | grep -q pid=$!, && kill -0 $!; do sleep 0.05; done; mark\n"
            ),
        };
    }
    script
}

/// What each command printed, and its exit code.
fn perform(steps: &[Step]) -> Vec<(String, String)> {
    let (work, home) = (Store::new(), Store::new());
    for shipped in ["deploy", "examples"] {
        symlink(Path::new(ROOT).join(shipped), work.file(shipped)).unwrap();
    }
    fs::write(home.file("script"), script(steps)).unwrap();
    let transcript = fs::File::create(home.file("transcript")).unwrap();
    let programs = Path::new(GWHEALTH).parent().unwrap().display();
    let mut shell = Command::new("unshare");
    shell.args(["--map-root-user", "--net", "bash"]).arg(home.file("script")).current_dir(&work.folder);
    shell.env_clear().env("PATH", format!("{programs}:{}:/usr/sbin", std::env::var("PATH").unwrap()));
    shell.env("HOME", home.folder.path()).env("TZ", "UTC").env("LANG", "C.UTF-8");
    shell.stdout(transcript.try_clone().unwrap()).stderr(transcript).process_group(0);
    let shell = Process::spawn_with(&mut shell);
    let _jobs = Group(Pid::from_raw(shell.pid() as i32));
    shell.finish();
    let transcript = fs::read_to_string(home.file("transcript")).unwrap();
    let parts: Vec<_> = transcript.split(MARK).collect();
    assert_eq!(parts.len() / 2, steps.len(), "the session ended early: {transcript}");
    parts.as_chunks().0.iter().map(|&[output, code]| (output.into(), code.into())).collect()
}

/// Ends what a page left running.
struct Group(Pid);

impl Drop for Group {
    fn drop(&mut self) {
        let _ = killpg(self.0, Signal::SIGKILL);
    }
}

fn fits(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('…') else { return pattern == text };
    let (middle, end) = rest.rsplit_once('…').unwrap_or(("", rest));
    let between = text.strip_prefix(start).and_then(|text| text.strip_suffix(end));
    between
        .and_then(|text| middle.split('…').try_fold(text, |text, piece| Some(text.split_once(piece)?.1)))
        .is_some()
}

fn mistakes(page: &str) -> Vec<String> {
    let tidy = |text: &str| text.trim_end().lines().map(str::trim_end).collect::<Vec<_>>().join("\n");
    let steps = steps(page);
    let judge = |(Step { command, output }, (printed, code)): (&Step, (String, String))| {
        let is_right = fits(&tidy(output), &tidy(&printed)) && (code == "0" || !output.is_empty());
        (!is_right).then(|| format!("$ {command}\n-- shows\n{output}-- but exits {code} with\n{printed}"))
    };
    steps.iter().zip(perform(&steps)).filter_map(judge).collect()
}

fn pages() -> impl Iterator<Item = PathBuf> {
    let docs = fs::read_dir(Path::new(ROOT).join("docs")).unwrap().map(|entry| entry.unwrap().path());
    docs.filter(|page| page.extension().is_some_and(|kind| kind == "md"))
        .chain([Path::new(ROOT).join("README.md")])
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    let anchor = |heading: &str| {
        heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-").replace(['`', '\'', '/'], "")
    };
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.starts_with("http")) {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || {
                fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && anchor(line) == wanted)
            };
            assert!(target.exists() && (wanted.is_empty() || has_heading()), "{page:?}: {link}");
        }
    }
}

#[test]
fn every_command_in_the_manual_prints_what_it_shows() {
    let mut found = String::new();
    for page in pages() {
        for mistake in mistakes(&fs::read_to_string(&page).unwrap()) {
            found += &format!("\n== {}\n{mistake}\n", page.file_name().unwrap().display());
        }
    }
    assert!(found.is_empty(), "{found}");
}

#[test]
fn every_warning_has_a_row_in_the_manual() {
    let page = fs::read_to_string(Path::new(ROOT).join("docs/verdict.md")).unwrap();
    let first_cells: String = page.lines().filter_map(|row| row.split('|').nth(1)).collect();
    for code in WarningCode::iter() {
        assert!(first_cells.contains(&format!("`{code}`")), "docs/verdict.md has no row for {code}");
    }
}

#[test]
fn a_wrong_page_is_caught() {
    let wrong = |block: &str| mistakes(&format!("```sh\n$ false\n```\n```console\n{block}\n```")).len();
    assert_eq!(
        wrong("$ cat <<EOF\none\ntwo three\nEOF\no…\n… three\n$ echo a \\\n b; false\na b\n$ echo $?\n1"),
        0
    );
    assert_eq!(wrong("$ gwhealth serve &\n$ curl -s 127.0.0.1:8787/health\n{\"ok\":true}"), 0);
    assert_eq!(wrong("$ false\n$ echo a\n$ echo a\nb\n$ echo aba\nab…ba\n$ echo a >&2"), 5);
}
