//! What a message says, and how each service gets it.

use serde_json::{Value, json};

use super::*;
use crate::notify::services::{read_answer, requests};
use crate::notify::{Notification, Target};
use crate::text::time::Zone;
use crate::verdict::Cause;

const PAGE: &str = "https://gw.example/health/ui";

fn posts(target: &str, message: &Message) -> Vec<(String, Value)> {
    let Ok(Target::Web(service, url)) = Target::parse(target) else { panic!("{target}") };
    let requests = requests(service, &url, &Notification::new(message.clone(), "prod", Some(PAGE)));
    requests.into_iter().map(|request| (request.url.to_string(), request.body.unwrap_or_default())).collect()
}

fn body(kind: &str, message: &Message) -> Value {
    posts(&format!("{kind}=https://relay.test/"), message).remove(0).1
}

#[test]
fn a_message_says_what_clients_feel_then_who_why_and_until_when() {
    let mut gateway = Gateway::default();
    gateway.fail("acme/large", Code::ModelFailing);
    gateway.fail("acme/large", Code::RoutingDrift).route = Some("chat".into());
    let incident = &mut gateway.truth.incidents[0];
    (incident.counts.errors, incident.counts.fallbacks, incident.counts.fallback_cost) =
        (412, 412, Some(9_800_000_000));
    incident.counts.fallbacks_by_model.insert("backup/gpt-5.4".into(), 412);
    (incident.routes, incident.clients) =
        (vec!["chat".into()], [("search".into(), 400), ("ads".into(), 12)].into());
    let (model_id, word, resets_at) =
        (incident.model_id.clone(), "rate_limit".into(), Some(START + 7 * MINUTE));
    incident.causes.push(Cause {
        model_id,
        word,
        status: Some(429),
        resets_at,
        end: START,
        errors: 412,
        ..Cause::default()
    });
    let text = |message| Notification::new(message, "prod", Some(PAGE)).text().replace(" UTC", "");
    let [start, end, reset] = [0, 1, 7].map(|minutes| Zone::at(START).format(START + minutes * MINUTE, "%R"));
    assert_eq!(
        text(gateway.one(MINUTE)),
        format!(
            "prod: route chat is falling back (warning)\n\
             Since {start}, 412 requests went to backup/gpt-5.4 ($9.80 so far), and none was lost.\n\
             Clients: search, ads.\n\
             Cause: acme/large is rate limited (429) until {reset}.\n{PAGE}"
        )
    );
    gateway.close("acme/large");
    let end_text = text(gateway.one(MINUTE));
    let expected = format!(
        "prod: route chat has recovered\nIt lasted 1m, from {start} to {end}. In that time, 412 requests"
    );
    assert!(end_text.starts_with(&expected), "{end_text}");
}

#[test]
fn an_incident_of_one_moment_lasted_less_than_a_second() {
    let mut gateway = Gateway::default();
    gateway.fail("acme/large", Code::ModelFailing);
    gateway.one(MINUTE);
    gateway.close("acme/large");
    gateway.truth.incidents[0].end = START + SECOND / 10;
    let words = gateway.one(MINUTE).changes.remove(0).words;
    assert!(words.details[0].starts_with("It lasted less than a second, at "), "{words:?}");
}

#[test]
fn a_fallback_to_the_same_model_names_the_deployment_that_took_over() {
    let mut gateway = Gateway::default();
    let warning = gateway.fail("plan/large", Code::RoutingDrift);
    warning.route = Some("main".into());
    warning.message = "Route main is falling back: 3 requests went to deployment paid of plan/large.".into();
    let incident = &mut gateway.truth.incidents[0];
    (incident.counts.fallbacks, incident.counts.fallback_cost) = (3, Some(150_000_000));
    incident.counts.fallbacks_by_model.insert("plan/large".into(), 3);
    incident.causes.push(Cause { errors: 1, end: START, word: "rate_limit".into(), ..Cause::default() });
    let details = gateway.one(MINUTE).changes.remove(0).words.details;
    assert_eq!(details[0], "3 requests went to deployment paid of plan/large. They have cost $0.15 so far.");
}

#[test]
fn beside_a_named_deployment_the_models_errors_are_those_of_its_others() {
    let mut gateway = Gateway::default();
    gateway.fail("acme/large", Code::DeploymentFailing);
    let (model_id, word) = (Some("acme/large".into()), "server".into());
    let rest = Cause { model_id, word, errors: 20, end: START, ..Cause::default() };
    gateway.truth.incidents[0].causes =
        vec![Cause { deployment: Some("eu".into()), errors: 30, ..rest.clone() }, rest];
    gateway.one(MINUTE);
    gateway.close("acme/large");
    let text = gateway.one(MINUTE).changes[0].sentences();
    assert!(
        text.contains("at eu failed with server errors; acme/large at other deployments failed"),
        "{text}"
    );
}

#[test]
fn a_fallback_that_answers_again_is_not_why_a_route_falls_back() {
    let mut gateway = Gateway::default();
    gateway.fail("acme/large", Code::RoutingDrift);
    let cause = |model: &str| Cause {
        model_id: Some(model.into()),
        word: "server".into(),
        errors: 9,
        end: START,
        ..Cause::default()
    };
    gateway.truth.incidents[0].causes = vec![cause("acme/large"), cause("backup/small")];
    gateway.truth.incidents[0].counts.fallbacks_by_model.insert("backup/small".into(), 3);
    let details = gateway.one(MINUTE).changes.remove(0).words.details;
    assert_eq!(details.last().unwrap(), "Cause: acme/large fails with server errors.");
}

#[test]
fn the_routes_are_said_to_recover_and_not_a_failing_host_that_may_be_gone() {
    let mut gateway = Gateway::default();
    gateway.fail("a", Code::WorkerFailing).host = Some("b".into());
    gateway.truth.incidents[0].model_id = None;
    gateway.one(MINUTE);
    let incident = &mut gateway.truth.incidents[0];
    (incident.routes, incident.counts.unanswered) = (vec!["chat".into()], 30);
    (incident.state, incident.closed_at) = (IncidentState::Recovered, Some(START + MINUTE));
    gateway.truth.warnings.clear();
    assert_eq!(gateway.one(MINUTE).changes[0].words.headline, "route chat has recovered");
}

#[test]
fn a_route_that_another_fault_still_harms_is_not_said_to_recover() {
    let mut gateway = Gateway::default();
    gateway.fail("a", Code::RequestsLost).route = Some("chat".into());
    gateway.fail("b", Code::Outage).route = Some("chat".into());
    let incident = &mut gateway.truth.incidents[1];
    (incident.routes, incident.counts.unanswered) = (vec!["chat".into()], 30);
    gateway.one(MINUTE);
    gateway.close("b");
    assert_eq!(gateway.one(MINUTE).changes[0].words.headline, "b has recovered");
}

#[test]
fn a_host_that_is_cut_off_speaks_only_for_itself() {
    let mut gateway = Gateway::default();
    gateway.warn(Code::FleetUnreachable);
    let warning = gateway.fail("acme/large", Code::Outage);
    (warning.route, warning.host) = (Some("chat".into()), Some("b".into()));
    let text = gateway.run(MINUTE)[0].changes[0].sentences();
    assert!(text.contains("That is on host b. The others cannot be seen."), "{text}");

    gateway.truth = Truth::default();
    assert_eq!(
        gateway.one(MINUTE).changes[0].words.headline,
        "the fleet as a whole does not show that route chat gets no answers"
    );
}

#[test]
fn an_outage_that_spreads_is_not_said_to_come_back() {
    let mut gateway = Gateway::default();
    for route in ["a", "b", "c"] {
        gateway.fail("acme/large", Code::Outage).route = Some(route.into());
        assert!(!gateway.one(MINUTE).changes[0].sentences().contains("coming back"));
    }
}

#[test]
fn a_name_becomes_no_mention_no_link_and_no_markup() {
    let mut gateway = Gateway::default();
    let name = "<!channel> <@U1> @here #all a&b <https://x.test|y> www.x.test [a](b) \u{202e} `c` ||d||\n> e gpt-4.1";
    gateway.fail(name, Code::Outage);
    let message = gateway.one(MINUTE);
    let texts = [
        body("slack", &message)["text"].take(),
        body("discord", &message)["content"].take(),
        body("telegram", &message)["text"].take(),
        body("teams", &message)["attachments"][0]["content"]["body"][0]["inlines"][0]["text"].take(),
    ];
    let texts = texts.map(|text| text.as_str().unwrap().replace(PAGE, ""));
    for text in &texts {
        for live in ["@here", "@U1", "#all", "://", ".test", "](", "\u{202e}", "\n>"] {
            assert!(!text.contains(live) && text.contains("gpt-4.1"), "{live} in {text}");
        }
    }
    assert!(texts[0].replace('\u{200b}', "").contains("&lt;!channel&gt; &lt;@U1&gt; @here #all a&amp;b"));
    assert!(texts[1].contains(r"\`c\` \|\|d\|\|"), "{}", texts[1]);
    assert_eq!(body("discord", &message)["allowed_mentions"], json!({ "parse": [] }));
    assert_eq!(body("webhook", &message)["changes"][0]["modelId"], name);
}

#[test]
fn the_longest_message_is_within_each_services_limit_and_keeps_its_link() {
    for filler in ["a", "_", "😀", "\u{202e}", "@"] {
        let mut gateway = Gateway::default();
        for number in 0..100 {
            let warning = gateway.fail(&format!("{number}{}", filler.repeat(190)), Code::Outage);
            warning.message = filler.repeat(1500);
        }
        let message = gateway.one(MINUTE);
        for (kind, key, limit) in
            [("discord", "content", 2000), ("telegram", "text", 4096), ("slack", "text", 4000)]
        {
            let body = body(kind, &message);
            let text = body[key].as_str().unwrap();
            assert!(
                (900..=limit).contains(&text.encode_utf16().count()) && text.ends_with(PAGE),
                "{kind}: {text}"
            );
        }
        assert!(body("teams", &message).to_string().len() < 28_000);
        assert!(body("pagerduty", &message)["payload"]["summary"].as_str().unwrap().len() <= 1024);
    }
}

#[test]
fn each_service_gets_the_parts_of_its_address_where_it_wants_them() {
    let mut gateway = Gateway::default();
    gateway.fail("acme/large", Code::Outage);
    let opened = gateway.one(MINUTE);
    gateway.close("acme/large");
    let ended = gateway.one(MINUTE);
    for url in [
        "https://events.pagerduty.com/v2/enqueue?routing_key=K",
        "https://events.pagerduty.com/integration/K/enqueue",
    ] {
        let [trigger, resolve] =
            [&opened, &ended].map(|message| posts(&format!("pagerduty={url}"), message).remove(0).1);
        let fields = json!([
            trigger["routing_key"],
            trigger["event_action"],
            trigger["payload"]["severity"],
            trigger["payload"]["source"]
        ]);
        assert_eq!(fields, json!(["K", "trigger", "critical", "prod"]));
        assert_eq!(
            resolve,
            json!({ "routing_key": "K", "event_action": "resolve", "dedup_key": trigger["dedup_key"] })
        );
    }
    let (_, telegram) =
        posts("telegram=https://api.telegram.org/bot1:a/sendMessage?chat_id=%40ops", &opened).remove(0);
    assert_eq!((&telegram["chat_id"], telegram.get("parse_mode")), (&json!("@ops"), None));
    let discord = |url: &str| {
        posts(&format!("discord=https://d.test/{url}"), &opened).remove(0).0.replace("https://d.test/", "")
    };
    assert_eq!(
        ["a", "a?thread_id=1", "a?wait=true"].map(discord),
        ["a?wait=true", "a?thread_id=1&wait=true", "a?wait=true"]
    );
}

#[test]
fn an_answers_body_can_hold_its_real_status_or_the_time_to_wait() {
    assert_eq!(
        read_answer(200, b"Microsoft Teams endpoint returned HTTP error 429 with ContextId"),
        (429, None)
    );
    assert_eq!(read_answer(429, br#"{"retry_after": 1.5}"#), (429, Some(3 * SECOND / 2)));
    assert_eq!(read_answer(429, br#"{"ok":false,"parameters":{"retry_after":7}}"#), (429, Some(7 * SECOND)));
    assert_eq!(read_answer(200, b"\xff1"), (200, None));
}

#[cfg(feature = "notify")]
#[test]
fn a_bad_target_is_named_by_its_number_and_the_good_ones_are_kept() {
    let read = |text: &str| {
        let mut settings = crate::notify::NotifySettings::default();
        settings.read_targets(text);
        (settings.targets.len(), settings.error.map(|(_, cause)| cause).unwrap_or_default())
    };
    let good = "slack=https://a.test/x?y=z\n webhook=http://me:pw@[::1]:81 slack=https://a.test/x?y=z";
    assert_eq!([read(good), read(" ")], [(2, String::new()), (0, String::new())]);
    for bad in [
        "https://a.test/SECRET",
        "SECRET=https://a.test",
        "slack=",
        "telegram=https://api.telegram.org/botSECRET/sendMessage",
        "pagerduty=https://events.pagerduty.com/SECRET",
        "slack=a.test/SECRET",
        "slack=ftp://a.test/SECRET",
        "slack=https://a.test:SECRET/",
        "slack=https://a.test:70000/",
        "slack=https:///SECRET",
        "slack=https://a.test/SECRET,webhook=https://b.test",
    ] {
        let (kept, cause) = read(&format!("{good} {bad}"));
        assert!(kept == 2 && cause.starts_with("target 4 of") && !cause.contains("SECRET"), "{bad}: {cause}");
    }
    let many: String = (0..17).map(|number| format!("slack=https://a.test/{number} ")).collect();
    assert_eq!(read(&many), (16, "GWHEALTH_NOTIFY has more than 16 targets".into()));
}
