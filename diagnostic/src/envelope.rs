//! The fixed list of places in which providers put an error, and how the findings are weighed.

use super::cause::{
    BAD_TOOL_SCHEMA, Cause, NO_CONNECTION, NO_MODEL, NO_QUOTA, SOME_ACCESS, SOME_REQUEST, SOME_SERVER,
};
use super::codes::{self, Meaning, Numbers};
use super::json::{Json, Key, within};
use super::parameter::Field;
use super::text::Message;
use super::{ErrorClass, MAX_MESSAGE_UNITS, MAX_WORD_UNITS, Parameter, Reason, wrapped};

/// How many gateways' wrappings are taken off an upstream's error.
const MAX_WRAPPINGS: u8 = 3;

/// The first finding of each kind. An upstream's error is read before the one that wraps it.
#[derive(Default)]
pub(super) struct Findings {
    pub class: Option<ErrorClass>,
    pub parameter: Option<Parameter>,
    /// From a specific code, or else a message that is clear.
    cause: Option<Cause>,
    /// Whether `cause` is a refusal that its message only hints at.
    is_hint: bool,
    /// Messages that say something only beside the status and type.
    unclear: Vec<Message>,
    broad_type: Option<Cause>,
    /// From a status that the body itself states.
    stated_status: Option<Cause>,
    /// Whether the body is an error object, whatever that says.
    pub has_error: bool,
    wrappings: u8,
}

impl Findings {
    /// Weighs the findings against the response's status, which alone never gives a code.
    pub fn cause(&self, status: Option<u16>) -> Option<Cause> {
        // A refusal warns on a single event, so a hint of one does not overrule a failing server.
        let blames_server =
            || self.general_cause(status).is_some_and(|general| general.reason == Reason::Server);
        if let Some(cause) = self.cause.filter(|_| !(self.is_hint && blames_server())) {
            // A prompt that is too long for what is left of the credit.
            let is_unpaid = status == Some(402) && cause.reason == Reason::InvalidRequest;
            return Some(if is_unpaid { NO_QUOTA } else { cause });
        }
        let general = self.general_cause(status);
        let reason = general.map_or(Reason::Unrecognized, |general| general.reason);
        let hedged = self.unclear.iter().find_map(|message| {
            message
                .hedged_cause(reason)
                .filter(|&cause| reason != Reason::Server || !message.only_hints_at(cause))
        });
        let hedged = hedged.filter(|&hedged| self.may_be(hedged));
        // If a status came back, the connection that failed was the gateway's own.
        let hedged = match general {
            Some(SOME_REQUEST | SOME_ACCESS) if hedged == Some(NO_CONNECTION) => Some(SOME_SERVER),
            Some(_) if hedged == Some(NO_CONNECTION) => None,
            _ => hedged,
        };
        let names_model = match self.parameter {
            Some(parameter) => parameter == Parameter::Model,
            None => status == Some(404) && self.unclear.iter().any(Message::names_model),
        };
        let blames_model = names_model && general == Some(SOME_REQUEST);
        hedged.or(blames_model.then_some(NO_MODEL)).or(general)
    }

    /// Once a provider points into the conversation, words about keys, money or models are the user's own.
    fn may_be(&self, cause: Cause) -> bool {
        !matches!(self.parameter, Some(Parameter::Messages | Parameter::Input | Parameter::Tools))
            || !matches!(cause.reason, Reason::Authentication | Reason::Billing | Reason::ModelAccess)
    }

    /// What the statuses and the broad types say.
    fn general_cause(&self, status: Option<u16>) -> Option<Cause> {
        let uncoded = |status: Option<u16>| status.and_then(Cause::of_status).map(Cause::without_code);
        let relayed = uncoded(self.unclear.iter().find_map(|message| message.status));
        let by_status = match self.stated_status.or(uncoded(status)) {
            // Gateways relay an upstream's refusal under a 500 or a 403 of their own.
            outer @ (None | Some(SOME_SERVER | SOME_ACCESS)) => relayed.or(outer),
            // Some give 429 for every refusal, so that clients try another channel.
            _ if status == Some(429) && relayed == Some(SOME_REQUEST) => relayed,
            outer => outer,
        };
        let named = self.broad_type.or_else(|| self.unclear.iter().find_map(|message| message.named.broad));
        match (by_status, named) {
            (Some(stated), _) if stated.has_code() => Some(stated),
            (_, Some(named)) if named.has_code() => Some(named),
            (Some(SOME_SERVER), Some(SOME_REQUEST)) => Some(SOME_REQUEST),
            // A tool's server is the caller's choice.
            _ if status == Some(424) && self.parameter == Some(Parameter::Tools) => Some(SOME_REQUEST),
            _ if self.parameter == Some(Parameter::Messages) => Some(SOME_REQUEST),
            // OpenAI gives 404 for a stale item id.
            (_, Some(SOME_REQUEST)) if status == Some(404) => Some(SOME_REQUEST),
            (by_status, named) => by_status.or(named),
        }
    }

    /// Reads a type that came in a header.
    pub fn read_type(&mut self, name: &str) {
        let meaning = codes::meaning(aws_name(name));
        self.cause = self.cause.or(meaning.specific);
        self.broad_type = self.broad_type.or(meaning.broad);
        self.class = self.class.or(meaning.class);
    }

    pub fn read_body(&mut self, body: &Json) {
        let body = body.entries().first().unwrap_or(body);
        let first_choice = body[Key::Choices].entries().first().unwrap_or(&Json::Missing);
        let holders = [body, &body[Key::Response], first_choice, &body[Key::Detail]];
        let holder = holders.into_iter().find(|holder| holder[Key::Error].is_map());
        self.has_error |= is_error_event(body);
        if let Some(holder) = holder {
            // OpenRouter's stable type lies beside the error, whose own code is then only approximate.
            holder[Key::ErrorType].text(MAX_WORD_UNITS).inspect(|name| self.read_type(name));
            let error = &holder[Key::Error];
            let is_zai =
                error[Key::Type].text(MAX_WORD_UNITS).is_none() && matches!(error[Key::Code], Json::Text(_));
            self.read_error(error, if is_zai { codes::ZAI } else { &[] });
        } else if body[Key::BaseResp].is_map() {
            self.read_minimax(&body[Key::BaseResp]);
        } else {
            self.has_error |= body[Key::Message].text(MAX_MESSAGE_UNITS).is_some();
            self.read_error(body, &[]);
            self.read_google_detail(body);
        }
        for entry in body[Key::Errors].entries() {
            self.read_error(entry, codes::CLOUDFLARE);
            for text in [entry, &entry[Key::Description]] {
                text.text(MAX_MESSAGE_UNITS).inspect(|message| self.read_message(message));
            }
        }
    }

    pub fn read_message(&mut self, message: &str) {
        let Some(message) = within(message, MAX_MESSAGE_UNITS) else { return };
        if let Some(text) = wrapped::find(message) {
            match Json::leading(text) {
                Json::Missing => self.read_wrapped(&Json::leading(&wrapped::python_to_json(text))),
                json => self.read_wrapped(&json),
            }
        }
        self.read_field(Field::opening(message));
        if self.cause.is_none() && message.contains('_') && !message.contains(' ') {
            within(message, MAX_WORD_UNITS).inspect(|code| self.read_unlisted_code(code));
        }
        if self.cause.is_none() {
            let message = Message::new(message);
            self.read_field(message.field);
            let said = message.named.specific.or_else(|| message.clear_cause());
            self.cause = self.cause.or(said.filter(|&said| self.may_be(said)));
            self.is_hint = message.named.specific.is_none()
                && self.cause.is_some_and(|cause| message.only_hints_at(cause));
            if self.cause.is_none() || self.is_hint {
                self.unclear.push(message);
            }
        }
    }

    /// Reads a code that no table lists by the words that it is made of.
    fn read_unlisted_code(&mut self, code: &str) {
        let Some(words) = Message::of_code(code) else { return };
        let Meaning { specific, broad, .. } = words.meaning();
        (self.cause, self.broad_type) = (specific, self.broad_type.or(broad));
        if specific.or(broad).is_none() {
            self.unclear.push(words);
        }
    }

    fn read_error(&mut self, error: &Json, numbers: Numbers) {
        let meaning = |place: &Json| place.text(MAX_WORD_UNITS).map(codes::meaning).unwrap_or_default();
        let (kind, status) = (meaning(&error[Key::Type]), meaning(&error[Key::Status]));
        let aws =
            error[Key::ErrorType].text(MAX_WORD_UNITS).map(aws_name).map(codes::meaning).unwrap_or_default();
        let inner_code = meaning(&error[Key::InnerError][Key::Code]);
        let (code, bare_code) = (meaning(&error[Key::Code]), meaning(&error[Key::Error]));
        let meanings =
            [meaning(&error[Key::Metadata][Key::ErrorType]), aws, code, inner_code, kind, status, bare_code];
        self.cause = (self.cause)
            .or_else(|| meanings.iter().find_map(|meaning| meaning.specific))
            .or_else(|| codes::numbered(numbers, error[Key::Code].integer()?));
        let param = error[Key::Param].text(MAX_WORD_UNITS).and_then(Field::at);
        self.parameter = self.parameter.or(param.map(|field| field.family));
        error[Key::Details].entries().iter().for_each(|detail| self.read_google_detail(detail));

        self.read_texts(error);
        // Anthropic's whole message for an unknown model is `model: NAME`.
        if self.parameter == Some(Parameter::Model)
            && kind.broad.is_some_and(|kind| kind.reason == Reason::ModelAccess)
        {
            self.cause = self.cause.or(Some(NO_MODEL));
        }

        for (key, meaning) in [(Key::Code, code), (Key::Type, kind)] {
            if self.cause.is_none() && meaning.broad.is_none() {
                error[key].text(MAX_WORD_UNITS).inspect(|code| self.read_unlisted_code(code));
            }
        }

        let is_grok_invalid = error[Key::Code].text(MAX_WORD_UNITS) == Some("invalid-argument");
        let class = kind.class.or(status.class).or(aws.class);
        self.class = self.class.or(class).or(is_grok_invalid.then_some(ErrorClass::InvalidRequest));
        // DeepSeek's code is always `invalid_request_error`, so any other word says more.
        let broad =
            meanings.iter().filter_map(|meaning| meaning.broad).min_by_key(|broad| *broad == SOME_REQUEST);
        self.broad_type = self.broad_type.or(broad);
        let mut statuses =
            [Key::Code, Key::Status, Key::StatusCode].into_iter().filter_map(|key| error[key].integer());
        self.stated_status = self.stated_status.or_else(|| statuses.find_map(Cause::of_status));
    }

    /// Reads the message, and the places where an upstream's error may stand in for it.
    fn read_texts(&mut self, error: &Json) {
        // LiteLLM passes on OpenRouter's metadata alone.
        let metadata = if error[Key::Metadata].is_map() { &error[Key::Metadata] } else { error };
        match &metadata[Key::Raw] {
            Json::Missing => {}
            Json::Text(raw) => match Json::raw(raw.as_bytes()) {
                Json::Missing => self.read_message(raw),
                json => self.read_wrapped(&json),
            },
            upstream => self.read_wrapped(upstream),
        }
        let texts = [Key::Message, Key::Error, Key::Detail, Key::Title].map(|key| &error[key]);
        for message in texts.iter().filter_map(|text| text.text(MAX_MESSAGE_UNITS)) {
            self.read_message(message);
        }
        if error[Key::Details].is_map() {
            self.read_wrapped(&error[Key::Details]);
        }
        for nested in texts[..3].iter().filter(|text| matches!(text, Json::Map(..) | Json::List(_))) {
            self.read_wrapped(nested);
            nested.entries().iter().for_each(|fault| self.read_validation_fault(fault));
        }
    }

    fn read_wrapped(&mut self, upstream: &Json) {
        let upstream =
            upstream.entries().first().filter(|first| first[Key::Error].is_map()).unwrap_or(upstream);
        if upstream.is_map() && self.wrappings < MAX_WRAPPINGS {
            self.wrappings += 1;
            self.read_body(upstream);
        }
    }

    fn read_minimax(&mut self, response: &Json) {
        /// MiniMax's number for any bad parameter, of which the message says more.
        const INVALID_PARAMETER: u16 = 2013;
        let number = response[Key::StatusCode].integer();
        self.cause = self.cause.or_else(|| codes::numbered(codes::MINIMAX, number?));
        self.broad_type = self.broad_type.or((number == Some(INVALID_PARAMETER)).then_some(SOME_REQUEST));
        self.read_error(response, &[]);
    }

    fn read_google_detail(&mut self, detail: &Json) {
        let reason = detail[Key::Reason].text(MAX_WORD_UNITS);
        self.cause = self.cause.or_else(|| codes::meaning(reason?).specific);
        if self.cause.is_none() {
            reason.inspect(|reason| self.read_unlisted_code(reason));
        }
        let mut quotas = detail[Key::Violations].entries().iter().map(|violation| &violation[Key::QuotaId]);
        if quotas.any(|quota| quota.text(MAX_WORD_UNITS).is_some_and(|quota| quota.contains("PerDay"))) {
            self.cause = self.cause.or(Some(NO_QUOTA));
        }
        for violation in detail[Key::FieldViolations].entries() {
            self.read_field(violation[Key::Field].text(MAX_WORD_UNITS).and_then(Field::at));
        }
    }

    /// Reads one of Pydantic's faults, as Mistral and self-hosted servers send them.
    fn read_validation_fault(&mut self, fault: &Json) {
        let path = match fault[Key::Loc].entries() {
            [first, rest @ ..] if first.text(MAX_WORD_UNITS) == Some("body") => rest,
            path => path,
        };
        let field = path.first().and_then(|root| Field::at(root.text(MAX_WORD_UNITS)?));
        self.read_field(field.map(|field| Field { nested: path.len() > 1, ..field }));
        fault[Key::Message].text(MAX_MESSAGE_UNITS).inspect(|message| self.read_message(message));
    }

    fn read_field(&mut self, field: Option<Field>) {
        let Some(field) = field else { return };
        self.parameter = self.parameter.or(Some(field.family));
        self.cause = self.cause.or(field.is_tool_definition().then_some(BAD_TOOL_SCHEMA));
    }
}

/// AWS writes a type as `namespace#Name:url`.
fn aws_name(name: &str) -> &str {
    let name = name.split_once(':').map_or(name, |(name, _)| name);
    name.rsplit_once('#').map_or(name, |(_, name)| name)
}

/// Whether one event of a stream reports a failure.
pub(super) fn is_error_event(event: &Json) -> bool {
    let has_error = |holder: &Json| match &holder[Key::Error] {
        Json::Text(text) => !text.is_empty(),
        Json::Map(_, fields) => !fields.is_empty(),
        _ => false,
    };
    event[Key::Type].text(MAX_WORD_UNITS).is_some_and(|name| is_error_name(name.as_bytes()))
        || has_error(event)
        || event[Key::Choices].entries().iter().any(has_error)
}

pub(super) fn is_error_name(name: &[u8]) -> bool {
    matches!(name, b"error" | b"response.failed" | b"response.error")
}
