//! The functions that record. They are closures, which spares the checks that each call of a method costs.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use gwhealth::diagnostic::{Diagnostic, ProviderError};
use gwhealth::host::Value;
use gwhealth::{Call, Decision, ErrorEvent, Event, Recorder, Unanswered};
use napi::bindgen_prelude::{FunctionCallContext, JsObjectValue, Object, ToNapiValue};
use napi::{Env, Result};

use crate::slots::{Slot, Slots};
use crate::values::{self, OwnedValue};

/// Only a host that never ends its calls gets here. The oldest is then forgotten.
const MAX_OPEN_CALLS: usize = 100_000;

type Arguments<'a> = FunctionCallContext<'a>;

pub struct Events {
    recorder: Recorder,
    values: Vec<OwnedValue>,
    calls: BTreeMap<i64, Call>,
    last_call: i64,
}

/// An object with the functions, for one recorder.
pub fn functions(env: &Env, recorder: Recorder) -> Result<Object<'_>> {
    let events = Events { recorder, values: Vec::new(), calls: BTreeMap::new(), last_call: 0 };
    let mut table = Table { env, object: Object::new(env)?, events: Rc::new(RefCell::new(events)) };
    table.add("setValue", Events::set_value)?;
    table.add("decision", Events::decision)?;
    table.add("error", Events::error)?;
    table.add("unanswered", Events::unanswered)?;
    table.add("start", Events::start)?;
    table.add("set", Events::set)?;
    table.add("token", |events, arguments| {
        events.calls.get(&arguments.get(0)?).into_iter().for_each(Call::token);
        Ok(())
    })?;
    table.add("answered", |events, arguments| events.end(arguments, Call::answered))?;
    table.add("failed", |events, arguments| {
        let diagnostic = diagnostic(arguments, 1)?;
        events.end(arguments, |call| call.failed(diagnostic))
    })?;
    table.add("cancel", |events, arguments| events.end(arguments, Call::cancel))?;
    table.add("abandon", |events, arguments| events.end(arguments, drop))?;
    Ok(table.object)
}

struct Table<'env> {
    env: &'env Env,
    object: Object<'env>,
    events: Rc<RefCell<Events>>,
}

impl Table<'_> {
    fn add<T: ToNapiValue>(
        &mut self,
        name: &str,
        run: impl Fn(&mut Events, &Arguments<'_>) -> Result<T> + 'static,
    ) -> Result<()> {
        let events = self.events.clone();
        let function = self.env.create_function_from_closure::<(), _, _>(name, move |arguments| {
            run(&mut events.borrow_mut(), &arguments)
        })?;
        self.object.set_named_property(name, function)
    }
}

impl Events {
    /// Takes an index and a value. An index is the next one, or else starts the list over from there.
    fn set_value(&mut self, arguments: &Arguments<'_>) -> Result<()> {
        self.values.truncate(arguments.get::<u32>(0)? as usize);
        self.values.push(OwnedValue::new(arguments.get(1)?)?);
        Ok(())
    }

    /// Takes the slots, and gives what was wrong with the event.
    fn decision(&mut self, arguments: &Arguments<'_>) -> Result<Option<String>> {
        let slots = Slots::new(arguments, &self.values)?;
        if slots.get(Slot::ModelId).is_none() {
            return Ok(Some("an event was not recorded: a decision needs modelId".into()));
        }
        let (timestamp, flaw) = slots.timestamp();
        slots.with_names(|names| self.record(Decision { timestamp, ..names }.into(), &slots));
        Ok(flaw)
    }

    /// Takes the slots, the evidence and whether to log it.
    fn error(&mut self, arguments: &Arguments<'_>) -> Result<Option<String>> {
        let (slots, diagnostic) = (Slots::new(arguments, &self.values)?, diagnostic(arguments, 1)?);
        let (timestamp, flaw) = slots.timestamp();
        slots.with_names(|Decision { model_id, provider, route, deployment, .. }| {
            let error = ErrorEvent::new(model_id, diagnostic);
            self.record(ErrorEvent { provider, timestamp, route, deployment, ..error }.into(), &slots);
        });
        Ok(flaw)
    }

    /// Takes the slots.
    fn unanswered(&mut self, arguments: &Arguments<'_>) -> Result<Option<String>> {
        let slots = Slots::new(arguments, &self.values)?;
        let ((timestamp, flaw), reason) = (slots.timestamp(), slots.get(Slot::Reason));
        slots.with_names(|names| {
            let request = Unanswered {
                route: names.route,
                requested_model_id: names.requested_model_id.or(Some(names.model_id)),
                reason: reason.unanswered_reason(),
                gateway_reason: reason.gateway_reason(),
                timestamp,
                ..Unanswered::default()
            };
            self.record(request.into(), &slots);
        });
        Ok(flaw)
    }

    /// Takes the slots, and gives the call's number.
    fn start(&mut self, arguments: &Arguments<'_>) -> Result<i64> {
        let slots = Slots::new(arguments, &self.values)?;
        let model_id = slots.get(Slot::ModelId).name().or(Value::Other.name()).unwrap_or_default();
        let mut call = slots.with_names(|names| self.recorder.call(Decision { model_id, ..names }));
        slots.fields().for_each(|(field, value)| call.set(field, value));
        if self.calls.len() >= MAX_OPEN_CALLS
            && let Some((_, oldest)) = self.calls.pop_first()
        {
            oldest.cancel();
        }
        self.last_call += 1;
        self.calls.insert(self.last_call, call);
        Ok(self.last_call)
    }

    /// Takes the slots and a call's number.
    fn set(&mut self, arguments: &Arguments<'_>) -> Result<()> {
        if let Some(call) = self.calls.get_mut(&arguments.get(1)?) {
            Slots::new(arguments, &self.values)?.fields().for_each(|(field, value)| call.set(field, value));
        }
        Ok(())
    }

    /// Takes a call's number. A call that has ended is left alone.
    fn end(&mut self, arguments: &Arguments<'_>, end: impl FnMut(Call)) -> Result<()> {
        self.calls.remove(&arguments.get(0)?).into_iter().for_each(end);
        Ok(())
    }

    fn record<'a>(&self, mut event: Event<'a>, slots: &Slots<'a>) {
        slots.fields().for_each(|(field, value)| event.set(field, value));
        self.recorder.record(&event);
    }
}

/// Takes the evidence as a line, and then whether to log its diagnostic.
fn diagnostic(arguments: &Arguments<'_>, position: usize) -> Result<Diagnostic> {
    let diagnostic = values::diagnostic(&arguments.get::<String>(position)?)?;
    if arguments.get(position + 1)? {
        ProviderError::new("", diagnostic);
    }
    Ok(diagnostic)
}
