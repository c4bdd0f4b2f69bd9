//! Which messages a target gets, and when.

use serde_json::json;

use super::*;
use crate::clock::DAY;
use crate::store::DeliveryError;
use crate::verdict::{Cause, Verdict};

const MODEL: &str = "acme/large";
/// Within this time, news that is not held back has gone out.
const SOON: Micros = 10 * SECOND;

#[test]
fn a_fault_opens_escalates_is_reminded_of_once_a_day_and_ends_under_one_id() {
    let mut gateway = Gateway::default();
    gateway.fail(MODEL, Code::RoutingDrift);
    assert_eq!(gateway.told(SOON), "opened routing_drift");
    gateway.fail(MODEL, Code::ModelDegraded);
    assert_eq!(gateway.told(HOUR), "", "its cause was named already");
    gateway.fail(MODEL, Code::ModelFailing);
    assert_eq!(gateway.told(SOON), "updated model_failing", "all traffic has moved to the fallback");
    gateway.fail(MODEL, Code::Outage);
    assert_eq!(gateway.told(SOON), "escalated outage");
    assert_eq!(gateway.told(2 * DAY + HOUR), "reminder outage | reminder outage");
    gateway.close(MODEL);
    assert_eq!(gateway.told(SOON), "recovered outage");
    let id = gateway.truth.incidents[0].id.clone();
    assert!(gateway.attempts.iter().all(|(_, message)| message.changes[0].fault.incident == id));
    assert_eq!(gateway.told(7 * DAY), "");
    assert!(!serde_json::to_string(&gateway.outbox).unwrap().contains(MODEL), "nothing is kept for ever");
}

#[test]
fn an_outage_that_just_ends_is_two_messages_and_one_that_a_fallback_takes_over_is_three() {
    let mut gateway = Gateway::default();
    gateway.fail(MODEL, Code::Outage);
    gateway.fail(MODEL, Code::RequestsLost).seems_over = true;
    assert_eq!(gateway.told(MINUTE), "opened outage");
    gateway.truth.lower(MODEL, Code::Outage);
    assert_eq!(gateway.told(SOON), "recovered outage");
    assert_eq!(gateway.told(5 * MINUTE), "");
    gateway.truth.incidents[0].state = IncidentState::Recovered;
    gateway.truth.warnings.clear();
    assert_eq!(gateway.told(3 * HOUR), "");

    gateway.fail(MODEL, Code::Outage);
    assert_eq!(gateway.told(MINUTE), "opened outage");
    gateway.truth.lower(MODEL, Code::Outage);
    gateway.fail(MODEL, Code::ModelFailing);
    assert_eq!(gateway.told(SOON), "recovered outage, opened model_failing");
    gateway.close(MODEL);
    assert_eq!(gateway.told(SOON), "recovered model_failing");
}

#[test]
fn losses_that_go_on_after_an_outage_are_told() {
    let mut gateway = Gateway::default();
    gateway.fail(MODEL, Code::Outage);
    gateway.fail(MODEL, Code::RequestsLost).seems_over = true;
    gateway.run(MINUTE);
    gateway.truth.lower(MODEL, Code::Outage);
    assert!(
        gateway.one(MINUTE).changes[0].sentences().ends_with("You will be told if requests keep failing.")
    );
    (gateway.truth.incidents[0].end, gateway.truth.warnings[0].seems_over) = (gateway.now(), false);
    assert_eq!(gateway.told(SOON), "opened requests_lost");
}

#[test]
fn the_end_of_an_outage_is_told_with_each_warning_that_nothing_shows_to_be_over() {
    for (seems_over, lasting) in [(false, "requests_lost"), (true, "deployment_failing")] {
        let mut gateway = Gateway::default();
        gateway.fail(MODEL, Code::Outage);
        gateway.fail(MODEL, Code::RequestsLost).seems_over = seems_over;
        gateway.fail(MODEL, Code::DeploymentFailing).seems_over = !seems_over;
        gateway.run(MINUTE);
        gateway.truth.lower(MODEL, Code::Outage);
        assert_eq!(gateway.told(HOUR), format!("recovered outage, opened {lasting}"));
    }
}

#[test]
fn flapping_is_damped_but_hides_no_other_fault_and_no_end_of_a_critical_one() {
    let mut gateway = Gateway::default();
    gateway.fail(MODEL, Code::ModelFailing);
    for _ in 0..30 {
        gateway.fail(MODEL, Code::Outage);
        gateway.run(MINUTE);
        gateway.truth.lower(MODEL, Code::Outage);
        gateway.run(MINUTE);
    }
    assert_eq!(gateway.attempts.len(), 4, "two outages and their ends");

    gateway.fail(MODEL, Code::Outage);
    assert_eq!(gateway.told(MINUTE), "");
    gateway.fail("other/model", Code::RoutingDrift);
    assert_eq!(gateway.told(SOON), "opened routing_drift");
    assert_eq!(gateway.told(4 * MINUTE), "escalated outage");
    gateway.truth.lower(MODEL, Code::Outage);
    assert_eq!(gateway.told(SOON), "recovered outage, opened model_failing");
    gateway.fail(MODEL, Code::Outage).route = Some("another".into());
    assert_eq!(gateway.told(SOON), "escalated outage");
}

#[test]
fn a_further_dead_region_is_told_once_and_is_not_headed_by_an_outage_elsewhere() {
    let mut gateway = Gateway::default();
    gateway.fail("other/model", Code::Outage);
    gateway.fail(MODEL, Code::DeploymentFailing).deployment = Some("east".into());
    gateway.run(MINUTE);
    gateway.fail(MODEL, Code::DeploymentFailing).deployment = Some("west".into());
    let message = gateway.one(2 * MINUTE);
    assert_eq!(message.changes[0].title(), "deployment west of acme/large is failing (warning)");
    assert_eq!(
        (message.verdict, &message.still_critical[..]),
        (Verdict::Critical, &["other/model gets no answers".into()][..])
    );
    let west = gateway.truth.warnings.pop().unwrap();
    assert_eq!(gateway.told(HOUR), "");
    gateway.truth.warnings.push(west);
    assert_eq!(gateway.told(HOUR), "");
}

#[test]
fn the_end_of_a_warning_that_came_back_waits_but_hides_no_cause_that_needs_a_person() {
    let mut gateway = Gateway::default();
    for end in ["recovered routing_drift", ""] {
        gateway.fail(MODEL, Code::RoutingDrift);
        assert_eq!(gateway.told(HOUR), "opened routing_drift");
        gateway.close(MODEL);
        assert_eq!(gateway.told(2 * HOUR), end);
    }
    gateway.fail(MODEL, Code::RoutingDrift);
    assert_eq!(gateway.told(HOUR), "");
    let cause = Cause { word: "billing".into(), errors: 1, end: gateway.now(), ..Cause::default() };
    gateway.truth.incident(MODEL).unwrap().causes.push(cause);
    assert!(gateway.one(SOON).changes[0].sentences().contains("Next: check the balance"));
    gateway.close(MODEL);
    assert_eq!([gateway.told(3 * HOUR), gateway.told(MINUTE)], ["", "recovered routing_drift"]);
}

#[test]
fn clean_deploys_are_not_told_and_a_kill_after_them_is() {
    let mut gateway = Gateway::default();
    for _ in 0..2 {
        gateway.fail("workers", Code::GatewayDown);
        assert_eq!(gateway.told(20 * SECOND), "");
        gateway.truth = Truth::default();
        assert_eq!(gateway.told(MINUTE), "");
    }
    gateway.fail("workers", Code::GatewayDown);
    gateway.truth.incidents[0].workers_lost = 1;
    assert_eq!(gateway.told(SOON), "opened gateway_down");
    gateway.close("workers");
    assert_eq!(gateway.told(HOUR), "recovered gateway_down");
    gateway.fail("workers", Code::GatewayDown);
    assert_eq!([gateway.told(110 * SECOND), gateway.told(20 * SECOND)], ["", "opened gateway_down"]);
}

#[test]
fn downtime_that_nobody_saw_is_told_afterwards_unless_it_was_muted_or_before_the_first_look() {
    let mut gateway = Gateway::default();
    let mut is_told = |before: fn(&mut Gateway)| {
        before(&mut gateway);
        let start = gateway.now() + SECOND;
        gateway.truth.raise("workers", Code::GatewayDown, start);
        gateway.elapsed += 2 * MINUTE + SECOND;
        gateway.truth.incident("workers").unwrap().gaps.push(start..start + 2 * MINUTE);
        gateway.truth.incident("workers").unwrap().workers_lost = 1;
        gateway.close("workers");
        let details = gateway.run(HOUR).into_iter().map(|message| message.changes[0].sentences());
        details.collect::<String>().starts_with("the gateway is running again. It was down for 2m, from")
    };
    assert!(!is_told(|_| ()));
    assert!(is_told(|_| ()));
    assert!(!is_told(|gateway| gateway.mute(json!({}))));
}

#[test]
fn a_muted_fault_is_neither_opened_nor_recovered_and_is_told_when_its_mute_ends() {
    let mut gateway = Gateway::default();
    gateway.mute(json!({ "route": "lab" }));
    gateway.fail(MODEL, Code::Outage).route = Some("lab".into());
    assert_eq!(gateway.told(2 * DAY), "");
    let mutes = std::mem::take(&mut gateway.truth.mutes);
    assert_eq!(gateway.told(SOON), "opened outage");
    gateway.truth.mutes = mutes.clone();
    assert_eq!(gateway.told(2 * DAY), "");
    gateway.truth.mutes.clear();
    assert_eq!(gateway.told(SOON), "reminder outage");
    gateway.truth.mutes = mutes;
    gateway.close(MODEL);
    assert_eq!(gateway.told(SOON), "recovered outage", "what was told gets its end");

    gateway.fail(MODEL, Code::Outage).route = Some("lab".into());
    gateway.run(MINUTE);
    gateway.close(MODEL);
    assert_eq!(gateway.told(MINUTE), "");
    gateway.truth.mutes.clear();
    assert_eq!(gateway.told(HOUR), "");
}

#[test]
fn muting_an_outage_does_not_end_it() {
    let mut gateway = Gateway::default();
    gateway.fail(MODEL, Code::Outage);
    gateway.fail(MODEL, Code::ModelFailing);
    assert_eq!(gateway.told(MINUTE), "opened outage");
    gateway.mute(json!({ "code": "outage" }));
    assert_eq!(gateway.told(HOUR), "");
    gateway.mute(json!({ "code": "model_failing" }));
    gateway.truth.lower(MODEL, Code::Outage);
    assert_eq!(gateway.told(SOON), "recovered outage");
}

#[test]
fn a_pager_hears_only_of_the_critical_part_of_a_fault() {
    let mut gateway = Gateway { is_pager: true, ..Gateway::default() };
    gateway.fail(MODEL, Code::ModelFailing);
    assert_eq!(gateway.told(HOUR), "");
    gateway.fail(MODEL, Code::Outage);
    assert_eq!(gateway.told(SOON), "opened outage");
    gateway.truth.lower(MODEL, Code::Outage);
    assert_eq!(gateway.told(SOON), "recovered outage");
    gateway.close(MODEL);
    assert_eq!(gateway.told(HOUR), "");
}

#[test]
fn a_provider_outage_is_one_message_and_its_quiet_models_follow_in_one_more() {
    let mut gateway = Gateway::default();
    for number in 0..50 {
        gateway
            .fail(&format!("acme/m{number}"), if number == 49 { Code::Outage } else { Code::ModelFailing });
        if number % 30 == 0 {
            assert_eq!(gateway.told(STEP), "");
        }
    }
    let message = gateway.one(SOON);
    assert_eq!((message.changes.len(), &*message.changes[0].fault.code), (50, "outage"));
    for number in 50..60 {
        gateway.fail(&format!("acme/m{number}"), Code::ModelFailing);
        assert_eq!(gateway.told(20 * SECOND), "");
    }
    assert_eq!(gateway.one(2 * MINUTE).changes.len(), 10);
    gateway.fail("other/model", Code::ModelFailing);
    assert_eq!(gateway.told(SOON), "opened model_failing");
    assert_eq!(gateway.one(DAY + 2 * HOUR).changes.len(), 61);
}

#[test]
fn a_passing_warning_and_a_gateway_that_announces_no_model_are_not_told() {
    let mut gateway = Gateway::default();
    gateway.warn(Code::NoDefaultModel);
    let passing = [
        (Code::StoreUnavailable, 4 * SECOND),
        (Code::FleetUnreachable, 14 * SECOND),
        (Code::NotWired, 4 * MINUTE),
    ];
    for (code, span) in passing.repeat(3) {
        gateway.warn(code);
        assert_eq!(gateway.told(span), "");
        gateway.truth.warnings.pop();
        assert_eq!(gateway.told(STEP), "");
    }
}

#[test]
fn nothing_recovers_because_a_process_cannot_see_it() {
    let mut gateway = Gateway::default();
    gateway.truth.has_config = true;
    gateway.warn(Code::ConfigUnreadable);
    assert_eq!(gateway.told(MINUTE), "opened config_unreadable");
    gateway.truth = Truth::default();
    gateway.fail(MODEL, Code::ModelFailing);
    let message = gateway.one(MINUTE);
    assert_eq!((message.verdict, message.changes.len()), (Verdict::Critical, 1));

    let seen = std::mem::take(&mut gateway.truth);
    gateway.warn(Code::StoreUnavailable);
    assert_eq!(gateway.told(HOUR), "opened store_unavailable");
    gateway.mute(json!({ "code": "store_unavailable" }));
    assert_eq!(gateway.told(HOUR), "");
    gateway.truth = Truth { has_config: true, ..seen };
    assert_eq!(gateway.told(MINUTE), "recovered config_unreadable, recovered store_unavailable");
}

#[test]
fn a_failed_message_is_repeated_unchanged_with_growing_pauses_and_only_the_net_change_follows() {
    let mut gateway = Gateway { failure: Some(DeliveryError::Status(500).into()), ..Gateway::default() };
    gateway.fail(MODEL, Code::ModelFailing);
    gateway.run(8 * SECOND);
    assert_eq!((gateway.attempts.len(), gateway.outbox.fault(gateway.now())), (1, None));
    gateway.warn(Code::NotifyFailing);
    for _ in 0..4 {
        gateway.close(MODEL);
        gateway.run(20 * SECOND);
        gateway.fail(MODEL, Code::ModelFailing);
        gateway.run(26 * SECOND);
    }
    let pauses: Vec<_> = gateway.attempts.windows(2).map(|pair| (pair[1].0 - pair[0].0) / SECOND).collect();
    assert_eq!(pauses, [2, 2, 4, 8, 16, 32, 60, 60]);
    assert_eq!(gateway.outbox.fault(gateway.now()).unwrap().since, START + 8 * SECOND);

    gateway.failure = Some(Failure { error: DeliveryError::Status(429), retry_after: Some(10 * MINUTE) });
    gateway.run(MINUTE);
    assert!(gateway.attempts.iter().all(|(_, message)| *message == gateway.attempts[0].1));
    gateway.truth.warnings.retain(|warning| warning.code != Code::NotifyFailing);
    gateway.failure = None;
    assert_eq!([gateway.told(10 * MINUTE - STEP), gateway.told(HOUR)], ["", "opened model_failing"]);
    assert_eq!(gateway.outbox.fault(gateway.now()), None);
}

#[test]
fn a_message_that_the_target_refuses_makes_way_for_the_next() {
    for status in [400, 413] {
        let mut gateway =
            Gateway { failure: Some(DeliveryError::Status(status).into()), ..Gateway::default() };
        gateway.fail(MODEL, Code::ModelFailing);
        gateway.run(MINUTE);
        gateway.fail("other/model", Code::Outage);
        gateway.run(SOON);
        let (_, next) = gateway.attempts.last().unwrap();
        assert_eq!((&*next.changes[0].fault.code, next.omitted), ("outage", 1));
    }
}

#[test]
fn an_attempt_is_taken_over_at_once_under_its_own_lease_and_after_its_timeout_under_another() {
    let (mut gateway, now) = (Gateway::default(), START + MINUTE);
    gateway.outbox.beat(&gateway.truth.situation(), now);
    let mut claim =
        |lease, seconds| gateway.outbox.claim(lease, 10 * SECOND, now + seconds * SECOND).is_some();
    let claims = [
        claim(Some(1), 0),
        claim(Some(2), 1),
        claim(Some(1), 2),
        claim(None, 11),
        claim(None, 12),
        claim(None, 13),
    ];
    assert_eq!(claims, [true, false, true, false, true, false]);
    assert!(claim(None, -3600), "a clock that was set back holds nothing up");
}

#[test]
fn a_heartbeat_goes_out_each_minute_while_the_gateway_is_up_and_not_critical() {
    let beats = |prepare: fn(&mut Gateway)| {
        let mut gateway = Gateway::default();
        prepare(&mut gateway);
        let (situation, mut outbox) = (gateway.truth.situation(), Outbox::default());
        let is_beat = |&now: &Micros| {
            outbox.beat(&situation, now);
            outbox.claim(Some(1), MINUTE, now).map(|beat| outbox.finish(&beat.id, Ok(()), now)).is_some()
        };
        (START..START + 9 * MINUTE + 30 * SECOND).step_by(STEP as usize).filter(is_beat).count()
    };
    assert_eq!(beats(|gateway| gateway.warn(Code::ModelFailing)), 10);
    assert_eq!(beats(|gateway| gateway.warn(Code::Outage)), 0);
    assert_eq!(beats(|gateway| (gateway.warn(Code::Outage), gateway.mute(json!({}))).1), 10);
    assert_eq!(beats(|gateway| (gateway.warn(Code::GatewayDown), gateway.mute(json!({}))).1), 0);
}

#[test]
fn a_routes_fault_that_moves_to_another_incident_has_not_ended() {
    for is_pager in [false, true] {
        let mut gateway = Gateway { is_pager, ..Gateway::default() };
        for (model, route) in [("a", "chat"), ("b", "code")] {
            gateway.fail(model, Code::Outage).route = Some(route.into());
        }
        let opened = gateway.one(MINUTE);

        let Truth { warnings, incidents, .. } = &mut gateway.truth;
        incidents.truncate(1);
        incidents[0].model_id = None;
        warnings.iter_mut().for_each(|warning| warning.incident = Some(incidents[0].id.clone()));
        assert_eq!(gateway.told(10 * MINUTE), "");

        gateway.truth.incidents[0].state = IncidentState::Recovered;
        gateway.truth.warnings.clear();
        let ended = gateway.one(MINUTE);
        let ids = |message: &Message| {
            Vec::from_iter(message.changes.iter().map(|change| change.fault.incident.clone()))
        };
        assert!(ended.changes.iter().all(|change| change.kind == ChangeKind::Recovered));
        assert_eq!(ids(&ended), ids(&opened));
    }
}

#[test]
fn an_outage_that_leaves_an_incident_which_stays_open_has_not_ended() {
    let mut gateway = Gateway::default();
    gateway.fail("a", Code::WorkerFailing);
    gateway.fail("a", Code::Outage).route = Some("code".into());
    assert_eq!(gateway.told(MINUTE), "opened outage");

    // A late event can undo a move before it is told.
    let before = gateway.truth.clone();
    gateway.truth.lower("a", Code::Outage);
    gateway.fail("b", Code::Outage).route = Some("code".into());
    assert_eq!(gateway.told(2 * STEP), "");
    gateway.truth = before;
    assert_eq!(gateway.told(MINUTE), "");

    gateway.truth.lower("a", Code::Outage);
    gateway.fail("b", Code::Outage).route = Some("code".into());
    assert_eq!(gateway.told(10 * MINUTE), "opened outage");
    gateway.close("b");
    assert_eq!(gateway.told(MINUTE), "recovered outage");
    gateway.close("a");
    assert_eq!(gateway.told(MINUTE), "recovered worker_failing");
}
