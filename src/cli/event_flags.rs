//! One event, given to `gwhealth record` as flags.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use clap::builder::PossibleValuesParser;
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches, Subcommand};
use serde::Serialize;
use strum::IntoEnumIterator;

use crate::diagnostic::ErrorCode;
use crate::event::{Field, Form, Kind, unanswered_reasons};

static FLAGS: LazyLock<Vec<String>> =
    LazyLock::new(|| Field::ALL.iter().map(|field| field.name().replace('_', "-")).collect());

/// Written out as an event line, so that flags and lines follow the same rules.
#[derive(Subcommand, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum FlagEvent {
    /// One failed call to a provider
    Error {
        /// The model that was called
        #[arg(long = "model", alias = "model-id", value_name = "MODEL")]
        model_id: Option<String>,
        /// The HTTP status
        #[arg(long, value_parser = clap::value_parser!(u16).range(100..600))]
        status: Option<u16>,
        /// The response's body, which is classified and not stored
        #[arg(long)]
        body: Option<String>,
        /// The error's text, which is classified and not stored
        #[arg(long)]
        message: Option<String>,
        /// How the request failed
        #[arg(long, value_parser = ["http", "stream", "transport"])]
        failure: Option<String>,
        /// Where in a conversation the request was made
        #[arg(long, value_parser = ["initial", "follow_up", "delegation"])]
        stage: Option<String>,
        /// The API that was called
        #[arg(long, value_parser = ["chat_completions", "responses", "messages", "models"])]
        endpoint: Option<String>,
        /// A stream was asked for
        #[arg(long, num_args = 0, default_missing_value = "true")]
        stream: Option<bool>,
        /// What went wrong, if it is known already
        #[arg(long, value_name = "CODE", value_parser = PossibleValuesParser::new(ErrorCode::iter().map(ErrorCode::as_str)))]
        error_code: Option<String>,
        /// The reason, if it is known already, such as rate_limit or billing
        #[arg(long)]
        reason: Option<String>,
        #[command(flatten)]
        #[serde(flatten)]
        call: CallFlags,
        #[command(flatten)]
        #[serde(flatten)]
        common: CommonFlags,
        #[command(flatten)]
        #[serde(flatten)]
        fields: FieldFlags<{ Kind::Error as u8 }>,
    },
    /// One answered call
    Decision {
        /// The model that answered
        #[arg(long = "model", alias = "model-id", value_name = "MODEL")]
        model_id: String,
        /// The model that was meant to [default: the configured one]
        #[arg(long = "requested-model", alias = "requested-model-id", value_name = "MODEL")]
        requested_model_id: Option<String>,
        /// One word for why another model answered
        #[arg(long, value_name = "WORD")]
        fallback_reason: Option<String>,
        #[command(flatten)]
        #[serde(flatten)]
        call: CallFlags,
        #[command(flatten)]
        #[serde(flatten)]
        common: CommonFlags,
        #[command(flatten)]
        #[serde(flatten)]
        fields: FieldFlags<{ Kind::Decision as u8 }>,
    },
    /// One request that ended with no answer
    Unanswered {
        /// The model that was meant to answer [default: the configured one]
        #[arg(long = "requested-model", aliases = ["requested-model-id", "model"], value_name = "MODEL")]
        requested_model_id: Option<String>,
        /// The last error's reason, unavailable if no call was made, or one of the gateway's own
        #[arg(long, value_parser = PossibleValuesParser::new(unanswered_reasons()))]
        reason: Option<String>,
        #[command(flatten)]
        #[serde(flatten)]
        common: CommonFlags,
        #[command(flatten)]
        #[serde(flatten)]
        fields: FieldFlags<{ Kind::Unanswered as u8 }>,
    },
}

#[derive(Args, Serialize)]
pub(super) struct CallFlags {
    /// The provider [default: the model's name up to the first /]
    #[arg(long)]
    provider: Option<String>,
    /// Which key, region or server of the model was called
    #[arg(long)]
    deployment: Option<String>,
}

#[derive(Args, Serialize)]
pub(super) struct CommonFlags {
    /// What the client asked for, under the name that the gateway's config gives it
    #[arg(long)]
    route: Option<String>,
    /// The worker's name
    #[arg(long)]
    worker: Option<String>,
    /// RFC 3339 or Unix seconds [default: now]
    #[arg(long)]
    timestamp: Option<String>,
}

/// A flag for each [`Field`] that events of this kind have, such as `--duration-ms`.
#[derive(Default, Serialize)]
pub(super) struct FieldFlags<const KIND: u8>(BTreeMap<&'static str, String>);

impl<const KIND: u8> FieldFlags<KIND> {
    fn fields() -> impl Iterator<Item = Field> {
        Field::ALL.iter().copied().filter(|field| Kind::from_repr(KIND).is_some_and(|kind| field.is_on(kind)))
    }
}

impl<const KIND: u8> Args for FieldFlags<KIND> {
    fn augment_args(command: Command) -> Command {
        command.args(Self::fields().map(|field| {
            let flag = Arg::new(field.key()).long(&*FLAGS[field as usize]);
            let flag = flag.help(field.help().trim_end_matches('.')).allow_negative_numbers(true);
            match field.form() {
                Form::Millis => flag.value_name("MS"),
                Form::Tokens => flag.value_name("TOKENS"),
                Form::Usd => flag.value_name("USD"),
                Form::Name if field == Field::ServedModelId => {
                    flag.value_name("MODEL").visible_alias("served-model")
                }
                Form::Name => flag.value_name("NAME"),
                Form::Flag => flag.value_name("BOOL").value_parser(["true", "false"]),
            }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<const KIND: u8> FromArgMatches for FieldFlags<KIND> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut flags = Self::default();
        flags.update_from_arg_matches(matches).map(|()| flags)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        let given = |field: Field| Some((field.key(), matches.get_one::<String>(field.key())?.clone()));
        self.0.extend(Self::fields().filter_map(given));
        Ok(())
    }
}
