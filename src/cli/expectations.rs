//! Holds a deep report against expectations, and says the result as a Nagios check would.

use std::fmt;

use clap::Args;
use clap::builder::PossibleValuesParser;
use indexmap::IndexSet;
use serde::Deserialize;
use strum::IntoEnumIterator;

use crate::health::{Status, Verdict, WarningCode};
use crate::text::words::listed;

/// More would not fit a monitor's line.
const MAX_FINDINGS: usize = 4;

/// The exit codes of a Nagios check.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "UPPERCASE")]
pub(crate) enum Level {
    Ok,
    Warning,
    Critical,
    Unknown,
}

#[derive(Args)]
pub(crate) struct Expectations {
    /// Judge only this route. The expected model, provider and fallbacks are then its own
    #[arg(long, value_name = "ROUTE")]
    pub route: Option<String>,
    /// The model that the config must name, and that every live worker must have announced
    #[arg(long, value_name = "MODEL")]
    expect_model: Option<String>,
    /// Its provider
    #[arg(long, value_name = "PROVIDER")]
    expect_provider: Option<String>,
    /// Its fallbacks, in order; '' for none. Every live worker must have announced the configured chains
    #[arg(long, value_name = "A,B")]
    expect_fallbacks: Option<String>,
    /// The fewest live workers
    #[arg(long, value_name = "N")]
    min_workers: Option<u64>,
    /// The most errors in the last hour
    #[arg(long, value_name = "N")]
    max_errors: Option<u64>,
    /// Warnings that do not count
    #[arg(long, value_name = "CODE", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(WarningCode::iter().map(<&str>::from)))]
    ignore: Vec<String>,
}

/// What a probe reads of a deep report, which may come from another version or from the original proposal.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Report {
    status: Status,
    route: Option<String>,
    model_id: Option<String>,
    provider: Option<String>,
    fallbacks: Vec<String>,
    recent_error_count: u64,
    #[serde(default)]
    recent_error_count_capped: bool,
    #[serde(default)]
    recent_fallback_count: u64,
    #[serde(default)]
    workers: Workers,
    #[serde(default)]
    warnings: Vec<Warning>,
    #[serde(default)]
    notices: Vec<Warning>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Workers {
    live: u64,
    lost: u64,
    model_ids: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Warning {
    code: String,
    message: String,
    muted_until: Option<String>,
}

pub(crate) struct ProbeResult {
    pub level: Level,
    text: String,
    performance: String,
}

impl Expectations {
    pub(crate) fn judge(&self, report: &Report) -> ProbeResult {
        if self.route != report.route {
            return ProbeResult::unknown("the server is too old to judge a single route".into());
        }
        let mut findings = self.of_config(report);
        findings.extend(self.of_store(report));
        let expects_chain =
            self.expect_fallbacks.is_some() || self.route.is_some() && self.expect_model.is_some();
        let mut explained = Status::Ok;
        // A rollout is only a notice, but until it is over some workers do not run the expected chain.
        let rollout = report
            .notices
            .iter()
            .filter(|notice| expects_chain && notice.code.parse() == Ok(WarningCode::ConfigDrift));
        for Warning { code, message, .. } in report.warnings.iter().chain(rollout) {
            let known = code.parse::<WarningCode>().ok();
            explained = explained.max(known.map_or(Status::Ok, Status::after));
            let is_broken = known == Some(WarningCode::ConfigDrift) && expects_chain;
            let is_critical = is_broken || known.is_some_and(|code| code.verdict() == Verdict::Critical);
            let level = if is_critical { Level::Critical } else { Level::Warning };
            if is_broken || !self.ignore.contains(code) {
                findings.push((level, format!("{code}: {}", message.trim_end_matches('.'))));
            }
        }
        match report.status {
            Status::Fail => findings.push((Level::Critical, "status fail".into())),
            Status::Degraded if explained == Status::Ok => {
                findings.push((Level::Warning, "status degraded".into()))
            }
            _ => {}
        }
        // What is known to be wrong outranks what cannot be told.
        findings.sort_by_key(|(level, _)| (*level != Level::Critical, *level != Level::Unknown));
        let level = findings.first().map_or(Level::Ok, |finding| finding.0);
        let more = findings.len().saturating_sub(MAX_FINDINGS);
        let mut parts: Vec<_> = findings.into_iter().take(MAX_FINDINGS).map(|finding| finding.1).collect();
        parts.extend((more > 0).then(|| format!("and {more} more")));
        parts.extend(report.muted());
        parts.push(report.summary());
        ProbeResult { level, text: parts.join("; "), performance: self.performance(report) }
    }

    fn of_config(&self, report: &Report) -> Vec<(Level, String)> {
        // With no config the model comes from the store.
        let is_hidden = report.lacks_store() && report.model_id.is_none() && report.status != Status::Fail;
        let level = if is_hidden { Level::Unknown } else { Level::Critical };
        let mut broken = Vec::new();
        let mut compare = |what: &str, expected: Option<String>, found: String| {
            if let Some(expected) = expected.filter(|expected| *expected != found) {
                let [expected, found] =
                    [&expected, &found].map(|name| if name.is_empty() { "none" } else { name });
                broken.push((level, format!("expected {what} {expected}, found {found}")));
            }
        };
        compare("model", self.expect_model.clone(), report.model_id.clone().unwrap_or_default());
        if !report.workers.model_ids.is_empty() {
            compare("workers to run", self.expect_model.clone(), report.workers.model_ids.join(","));
        }
        compare("provider", self.expect_provider.clone(), report.provider.clone().unwrap_or_default());
        let tidy = |list: &String| {
            list.split(',').map(str::trim).filter(|id| !id.is_empty()).collect::<Vec<_>>().join(",")
        };
        compare("fallbacks", self.expect_fallbacks.as_ref().map(tidy), report.fallbacks.join(","));
        broken
    }

    fn of_store(&self, report: &Report) -> Vec<(Level, String)> {
        if report.lacks_store() && self.min_workers.or(self.max_errors).is_some() {
            return vec![(Level::Unknown, "cannot count workers or errors".into())];
        }
        let mut broken = Vec::new();
        let live = report.workers.live;
        if let Some(least) = self.min_workers.filter(|least| live < *least) {
            broken.push((Level::Critical, format!("expected at least {least} live workers, found {live}")));
        }
        if let Some(most) = self.max_errors {
            let text = format!("expected at most {most} errors, found {}", report.errors());
            if report.recent_error_count + u64::from(report.recent_error_count_capped) > most {
                broken.push((Level::Critical, text));
            } else if report.recent_error_count_capped {
                broken.push((Level::Unknown, text));
            }
        }
        broken
    }

    fn performance(&self, report: &Report) -> String {
        if report.lacks_store() {
            return String::new();
        }
        let most = self.max_errors.map(|most| most.to_string()).unwrap_or_default();
        let least = self.min_workers.map(|least| format!("{least}:")).unwrap_or_default();
        let Report { recent_error_count: errors, recent_fallback_count: fallbacks, workers, .. } = report;
        let Workers { live, lost, .. } = workers;
        format!(
            " | errors={errors};;{most};0 fallbacks={fallbacks};;;0 workers={live};;{least};0 lost={lost};;;0"
        )
    }
}

impl Report {
    /// Its counts are then zeros that mean nothing.
    fn lacks_store(&self) -> bool {
        self.warnings.iter().any(|warning| warning.code.parse() == Ok(WarningCode::StoreUnavailable))
    }

    fn errors(&self) -> String {
        format!("{}{}", if self.recent_error_count_capped { "over " } else { "" }, self.recent_error_count)
    }

    /// Names the warnings that would count if they were not muted.
    fn muted(&self) -> Option<String> {
        let muted = self.notices.iter().filter(|notice| notice.muted_until.is_some());
        let codes: IndexSet<_> = muted.map(|notice| notice.code.as_str()).collect();
        (!codes.is_empty()).then(|| format!("muted: {}", listed(codes.into_iter())))
    }

    fn summary(&self) -> String {
        let model = self.model_id.as_deref().unwrap_or("none");
        if let Some(route) = &self.route {
            return format!("route {route}, model {model}");
        }
        if self.lacks_store() {
            return format!("model {model}");
        }
        let (live, errors, fallbacks) = (self.workers.live, self.errors(), self.recent_fallback_count);
        format!("model {model}, live workers {live}, last hour: errors {errors}, fallbacks {fallbacks}")
    }
}

impl ProbeResult {
    pub(crate) fn unknown(text: String) -> Self {
        Self { level: Level::Unknown, text, performance: String::new() }
    }
}

impl fmt::Display for ProbeResult {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A name must not start the performance data, a second line or a terminal's escape sequence.
        let text = self.text.replace(|letter: char| letter == '|' || letter.is_control(), "?");
        write!(formatter, "GWHEALTH {} - {text}{}", self.level, self.performance)
    }
}
