//! Any bytes as event lines.

#![no_main]

use gwhealth::EventReader;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let lines = bytes.split(|byte| *byte == b'\n').count() as u64;
    let mut reader = EventReader::new(bytes);
    let mut answers = 0;
    while let Some(answer) = reader.next_event().expect("reading from memory cannot fail") {
        answers += 1;
        assert!(answers <= lines, "a line gives at most one answer");
        if let Err(bad) = answer {
            assert!((answers..=lines).contains(&bad.line));
            assert!(
                bad.error.len() < 200 && !bad.error.contains(char::is_control),
                "a cause echoes no input"
            );
        }
    }
});
