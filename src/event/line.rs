//! Turns one JSON line into an event. No error message repeats a value from the line.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::error::Category;
use serde_json::value::RawValue;

use super::chain::{MAX_FALLBACKS, ModelChain};
use super::field::{Field, Form};
use super::key::{Key, Kind};
use super::name::{OTHER, word};
use super::raw::{Fields, Text};
use super::routing::{MAX_ROUTES, Routing};
use super::tracks::Tracks;
use super::types::{Details, Event, RunChange, What, unanswered_reason};
use super::value::{Parsed, collection, millis, name_or_number, read, reason, strings, text, timestamp};
use super::waiting::Waiting;
use crate::clock::Clock;
use crate::diagnostic::JsonEvidence;

pub(super) fn parse<'a>(line: &'a str, clock: &Clock, ignore: impl FnMut(&str)) -> Parsed<Event<'a>> {
    let mut fields = Fields::default();
    fields.read(line, ignore).map_err(|error| explain(&error, line))?;
    let what = what(&fields)?;
    let at = fields.timestamp.map_or(Ok(None), |raw| timestamp(raw, clock.now()))?;
    let mut event = Event { at, worker: name_or_number(fields.worker, "worker")?, client: None, what };
    for (&field, raw) in Field::ALL.iter().zip(fields.listed).filter(|(_, raw)| raw.is_some()) {
        match field.form() {
            // Escapes make a name a copy, which the event must own.
            Form::Name => event.set_name(field, name_or_number(raw, "").unwrap_or(Some(OTHER.into()))),
            Form::Millis | Form::Tokens | Form::Usd | Form::Flag => {
                read(raw, |value| event.set_scalar(field, value))
            }
        }
    }
    Ok(event)
}

fn explain(error: &serde_json::Error, line: &str) -> String {
    match (line.trim_start().chars().next(), error.classify()) {
        (Some('['), _) => {
            "a JSON list; write one object a line, with no brackets or commas between them".into()
        }
        (Some('{'), Category::Eof) => "the JSON is cut short; each event must be one whole line".into(),
        (Some('{'), _) if line.contains('\r') => "a line ends in a bare CR; end lines with LF or CRLF".into(),
        // A syntax error is told in fixed words and a position.
        (Some('{'), Category::Syntax) => format!("not valid JSON: {error}").replace(" line 1 ", " "),
        _ => "not a JSON object; each line must be one whole event, with no comment or markup".into(),
    }
}

fn what<'a>(fields: &Fields<'a>) -> Parsed<What<'a>> {
    let kind = match text(fields.kind, "type")?.as_deref().ok_or("type is missing")? {
        "decision" => Kind::Decision,
        "error" => Kind::Error,
        "unanswered" => Kind::Unanswered,
        other => return change(other, fields).map(What::Worker),
    };
    let (mut key, mut details) = (Key { kind, ..call_names(fields)? }, Details::default());
    let requested = || text(fields.requested_model_id, "requestedModelId");
    match kind {
        Kind::Decision => {
            key.model_id.as_ref().ok_or("a decision needs modelId")?;
            (key.requested_model_id, key.reason) = (requested()?, reason(fields.fallback_reason));
        }
        Kind::Error => {
            let diagnostic = evidence(fields, key.model_id.as_deref(), key.provider.as_deref()).diagnose();
            (key.reason, details.diagnostic) = (Some(diagnostic.reason.as_str().into()), Some(diagnostic));
        }
        Kind::Unanswered => {
            let reason = read(fields.reason, |value| {
                unanswered_reason(value.gateway_reason(), value.unanswered_reason())
            });
            let reason = Some(reason.into());
            // No model answered, so one that is named can only be the one that was asked for.
            let requested_model_id = requested()?.or(key.model_id);
            key = Key { kind, route: key.route, requested_model_id, reason, ..Key::default() };
        }
    }
    Ok(What::Counted(key, details))
}

/// The names that say what was called.
fn call_names<'a>(fields: &Fields<'a>) -> Parsed<Key<Cow<'a, str>>> {
    Ok(Key {
        model_id: text(fields.model_id, "modelId")?,
        provider: text(fields.provider, "provider")?,
        route: name_or_number(fields.route, "route")?,
        deployment: name_or_number(fields.deployment, "deployment")?,
        ..Key::default()
    })
}

fn change(kind: &str, fields: &Fields<'_>) -> Parsed<RunChange> {
    Ok(match kind {
        "started" => RunChange::Started {
            routing: Arc::new(routing(fields)?),
            auth_mode: text(fields.auth_mode, "authMode")?.map(|mode| word(&mode).into()),
            tracks: strings(fields.tracks, "tracks")?
                .iter()
                .try_fold(Tracks::NONE, |all, Text(kind)| kind.parse().map(|kind| all | kind))?,
        },
        "configured" => match routing(fields)? {
            routing if routing.is_empty() => return Err("a configured event needs modelId or routes".into()),
            routing => RunChange::Configured(Arc::new(routing)),
        },
        "heartbeat" => RunChange::Heartbeat(waiting(fields.waiting)?),
        "stopped" => RunChange::Stopped,
        _ => {
            return Err(
                "type must be error, decision, unanswered, started, configured, heartbeat or stopped".into(),
            );
        }
    })
}

fn routing(fields: &Fields<'_>) -> Parsed<Routing> {
    let routes: BTreeMap<String, &RawValue> =
        collection(fields.routes, "routes", "an object of routes by name")?;
    if routes.len() > MAX_ROUTES {
        return Err(format!("routes has more than {MAX_ROUTES} entries"));
    }
    let routing = chain(fields)?.map(Routing::from).unwrap_or_default();
    routes.into_iter().try_fold(routing, |routing, (name, route)| {
        let chain =
            chain(&nested(route, "routes")?).and_then(|chain| chain.ok_or("modelId is missing".into()));
        Ok(routing.with_route(&name, chain.map_err(|cause| format!("in routes, {cause}"))?))
    })
}

fn chain(fields: &Fields<'_>) -> Parsed<Option<ModelChain>> {
    let Some(model_id) = text(fields.model_id, "modelId")? else { return Ok(None) };
    let fallbacks = strings(fields.fallbacks, "fallbacks")?;
    if fallbacks.len() > MAX_FALLBACKS {
        return Err(format!("fallbacks lists more than {MAX_FALLBACKS} models"));
    }
    let mut chain = ModelChain::new(&model_id);
    if fields.fallbacks.is_some() {
        chain = chain.with_fallbacks(fallbacks.iter().map(|id| &id.0));
    }
    Ok(Some(match text(fields.provider, "provider")? {
        Some(provider) => chain.with_provider(&provider),
        None => chain,
    }))
}

fn waiting(raw: Option<&RawValue>) -> Parsed<Arc<[Waiting]>> {
    let entries: Vec<&RawValue> = collection(raw, "waiting", "a list")?;
    let entries = entries.into_iter().map(|entry| {
        let fields = nested(entry, "waiting")?;
        let calls =
            fields.calls.map_or(Ok(1), |calls| calls.get().trim_matches('"').trim_end_matches(".0").parse());
        Ok(Waiting::new(
            call_names(&fields)?.borrowed(),
            calls.map_err(|_| "in waiting, calls must be a whole number")?,
            millis(fields.longest_ms, "longestMs")?.ok_or("in waiting, longestMs is missing")?,
        ))
    });
    Ok(Waiting::longest(entries.collect::<Parsed<_>>()?))
}

fn nested<'a>(raw: &'a RawValue, key: &str) -> Parsed<Fields<'a>> {
    let mut fields = Fields::default();
    fields.read(raw.get(), |_| {}).map_err(|_| format!("each entry of {key} must be an object"))?;
    Ok(fields)
}

fn evidence<'a>(
    fields: &Fields<'a>,
    model_id: Option<&'a str>,
    provider: Option<&'a str>,
) -> JsonEvidence<'a> {
    let Fields { failure, status, body, message, headers, request, stage, endpoint, stream, reason, .. } =
        *fields;
    JsonEvidence {
        model_id,
        provider,
        failure,
        status,
        body,
        message,
        headers,
        request,
        stage,
        endpoint,
        stream,
        reason,
        error_code: fields.error_code,
    }
}
