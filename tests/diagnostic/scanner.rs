use gwhealth::diagnostic::StreamScanner;

fn scan(stream: &str, chunk_size: usize) -> Vec<String> {
    let text = |data: &[u8]| String::from_utf8_lossy(data).into_owned();
    let mut scanner = StreamScanner::new();
    let mut found: Vec<_> =
        stream.as_bytes().chunks(chunk_size).filter_map(|chunk| scanner.feed(chunk).map(text)).collect();
    found.extend(scanner.finish().map(text));
    found
}

#[test]
fn the_first_error_is_found_however_the_stream_is_cut() {
    let content = ": ping\n\ndata: {\"delta\":\"an \\\"error\\\"\",\"error\":null}\n\n";
    for (event, data) in [
        ("event: error\ndata: oops\n\nevent: error\ndata: again\n\n", "oops"),
        ("data: {\"error\":\ndata: {\"code\":1}}\n\n", "{\"error\":\n{\"code\":1}}"),
        ("data:{\"type\":\"response.failed\"}", "{\"type\":\"response.failed\"}"),
        ("{\"done\":false}\n{\"error\":\"oops\"}\n", "{\"error\":\"oops\"}"),
    ] {
        for newline in ["\n", "\r\n", "\r"] {
            let stream = format!("{content}{event}").replace('\n', newline);
            for chunk_size in 1..=stream.len() {
                assert_eq!(scan(&stream, chunk_size), [data], "{stream:?} in chunks of {chunk_size}");
            }
        }
    }
    assert!(scan(&format!("{content}data: [DONE]\n\n"), 7).is_empty());
}

#[test]
fn a_huge_event_is_not_kept_and_hides_no_later_one() {
    let huge = "x".repeat(1 << 20);
    assert_eq!(scan(&format!("event: error\ndata: {huge}\n\n"), 4096)[0].len(), 16 * 1024 + 1);
    assert_eq!(scan(&format!("data: {huge}\n\nevent: error\ndata: oops\n\n"), 4096), ["oops"]);
}
