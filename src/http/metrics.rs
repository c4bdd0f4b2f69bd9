//! `GET /metrics`. Every figure comes from the store's running totals, so any process gives those of all workers.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use http::StatusCode;
use http::header::CONTENT_TYPE;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::registry::Registry;
use strum::IntoEnumIterator;

use super::handler::LookBack;
use super::response::{Response, response};
use crate::counts::latency::{PER_DOUBLING, bucket, upper_bound};
use crate::counts::{Counts, Sum, Tally};
use crate::diagnostic::Reason;
use crate::event::name::provider_of;
use crate::event::{Kind, OwnedKey, SeriesKey};
use crate::health::{Answer, DeepReport, Status};
use crate::history::usage::usd;
use crate::render::Query;
use crate::store::{Series, StoreError};
use crate::verdict::Verdict;

/// OpenTelemetry's bounds for calls to models are these and the doublings between them.
const LOWEST_BOUND_MS: u32 = 10;
const HIGHEST_BOUND_MS: u32 = 81_920;
/// A set of labels has 17 lines for each histogram, so only the busiest have any.
const MAX_HISTOGRAMS: usize = 500;

pub(super) fn metrics(LookBack { reader, answer, .. }: LookBack<'_>) -> Result<Response, StoreError> {
    let bytes = answer.reading.as_ref().map_err(Clone::clone)?.bytes;
    let store = reader.view(|view| {
        let (id, shed) = (view.metadata.id.clone(), view.metadata.shed as u64);
        view.totals_in_use().map(|series| StoreTotals { id, shed, bytes, series })
    })?;
    Ok(encode(Scrape { report: answer.report.clone(), store: Some(store) }))
}

/// What cannot be read is left out, since a zero would be a lie.
pub(super) fn refusal(answer: &Answer, _: &Query, _: StatusCode, _: &dyn fmt::Display) -> Response {
    encode(Scrape { report: answer.report.clone(), store: None })
}

fn encode(scrape: Scrape) -> Response {
    let (mut registry, mut text) = (Registry::default(), String::new());
    registry.register_collector(Box::new(scrape));
    match prometheus_text::encode(&mut text, &registry) {
        Ok(()) => response(StatusCode::OK, [(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text),
        Err(_) => response(StatusCode::INTERNAL_SERVER_ERROR, [], String::new()),
    }
}

struct Scrape {
    report: DeepReport,
    store: Option<StoreTotals>,
}

struct StoreTotals {
    id: String,
    shed: u64,
    bytes: u64,
    series: Vec<(Series, Tally)>,
}

impl fmt::Debug for Scrape {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.report.fmt(formatter)
    }
}

impl Collector for Scrape {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let mut output = Output { encoder, store_id: self.store.as_ref().map(|store| &*store.id) };
        output.single(
            Gauge,
            "store_readable",
            "Whether the store can be read.",
            self.store.is_some().into(),
        )?;
        output.verdict(&self.report)?;
        let Some(store) = &self.store else { return Ok(()) };
        output.state(&self.report, store)?;
        output.traffic(&self.report, &store.series)
    }
}

/// A label with no value is left out.
type Labels<'a, const N: usize> = [(&'static str, Option<&'a str>); N];

/// The running totals of answered calls.
type Answers<'a> = BTreeMap<Labels<'a, 6>, Tally>;

struct Output<'a, 'e> {
    encoder: DescriptorEncoder<'e>,
    store_id: Option<&'a str>,
}

impl<'a> Output<'a, '_> {
    fn verdict(&mut self, report: &'a DeepReport) -> fmt::Result {
        let statuses =
            Status::iter().map(|one| ([("status", Some(one.into()))], (one == report.status).into()));
        self.family(Gauge, "status", "1 for the deep report's status, and 0 for the others.", statuses)?;
        let verdicts =
            Verdict::iter().map(|one| ([("verdict", Some(one.into()))], (one == report.verdict).into()));
        self.family(Gauge, "verdict", "1 for the deep report's verdict, and 0 for the others.", verdicts)?;
        let warnings = report.warnings.iter().map(|one| {
            let (model, route, deployment) =
                (one.model_id.as_deref(), one.route.as_deref(), one.deployment.as_deref());
            let (code, worker) = (Some(one.code.into()), one.worker.as_deref());
            [
                ("code", code),
                ("model", model),
                ("route", route),
                ("deployment", deployment),
                ("worker", worker),
                ("host", one.host.as_deref()),
            ]
        });
        let warnings = warnings.collect::<BTreeSet<_>>().into_iter().map(|labels| (labels, 1));
        self.family(Gauge, "warning", "Present while the deep report has this warning.", warnings)?;
        let model = report.model_id.as_deref();
        let model = model.map(|_| ([("provider", report.provider.as_deref()), ("model", model)], 1));
        self.family(Gauge, "configured_model_info", "The model that is meant to answer.", model)
    }

    fn state(&mut self, report: &DeepReport, store: &StoreTotals) -> fmt::Result {
        let wired =
            [("errors", report.recent_error_tracking_wired), ("routing", report.last_routing_decision_wired)];
        let wired = wired.map(|(kind, is_wired)| ([("kind", Some(kind))], is_wired.into()));
        self.family(Gauge, "wired", "Whether the gateway reports this kind of event.", wired)?;
        let workers = [("live", report.workers.live), ("lost", report.workers.lost)];
        let workers = workers.map(|(state, count)| ([("state", Some(state))], count as u64));
        self.family(Gauge, "workers", "Workers that are live now, or were lost in the last hour.", workers)?;
        let errors = report.recent_error_count.into();
        self.single(Gauge, "recent_errors", "Errors in the last hour, up to 1000.", errors)?;
        self.single(Counter, "events_shed", "Events that were counted without their details.", store.shed)?;
        self.single(Gauge, "store_size_bytes", "The size of the store with its WAL.", store.bytes)
    }

    fn traffic(&mut self, report: &'a DeepReport, series: &'a [(Series, Tally)]) -> fmt::Result {
        let totals = |wants: fn(&OwnedKey) -> bool| {
            let wanted = series.iter().filter(move |(series, _)| wants(&series.key));
            wanted.map(|(series, _)| (series.key.borrowed(), series.total as u64))
        };
        let sample = |(key, total)| (labels(key), total);
        let errors = totals(|key| key.kind == Kind::Error).chain(errors_to_come(report, series));
        self.family(Counter, "errors", "Failed calls to providers.", errors.map(sample))?;
        let answered = totals(|key| key.kind == Kind::Decision && !key.is_step);
        self.family(Counter, "decisions", "Answered requests.", answered.map(sample))?;
        let fallbacks = totals(|key| key.is_fallback() && !key.is_step);
        self.family(Counter, "fallbacks", "Requests that a fallback answered.", fallbacks.map(sample))?;
        let unanswered = totals(|key| key.kind == Kind::Unanswered);
        self.family(Counter, "unanswered", "Requests that ended with no answer.", unanswered.map(sample))?;
        let steps = totals(|key| key.is_step);
        self.family(Counter, "steps", "Answered calls that did not end their request.", steps.map(sample))?;
        let served = totals(|key| key.served_model_id.is_some()).map(|(key, total)| {
            (
                [
                    ("model", key.model_id),
                    ("deployment", key.deployment),
                    ("served_model", key.served_model_id),
                ],
                total,
            )
        });
        self.family(Counter, "served", "Answered calls, by the model that the reply named.", served)?;

        let mut answers = BTreeMap::<_, Tally>::new();
        for (series, measures) in series.iter().filter(|(series, _)| series.key.kind == Kind::Decision) {
            let sum = answers.entry(labels(series.key.borrowed())).or_default();
            sum.n += series.total;
            sum.merge_measures(measures);
        }
        self.usage(&answers)?;
        self.latency(answers)
    }

    fn usage(&mut self, answers: &Answers<'a>) -> fmt::Result {
        let reported = |sum: fn(&Tally) -> Sum| {
            let sums = answers.iter().map(move |(&labels, tally)| (labels, sum(tally)));
            sums.filter(|(_, sum)| sum.n > 0).map(|(labels, sum)| (labels, sum.total as u64))
        };
        self.family(Counter, "input_tokens", "Input tokens, cached or not.", reported(|it| it.input_tokens))?;
        self.family(
            Counter,
            "cached_tokens",
            "Input tokens that were cached.",
            reported(|it| it.cached_tokens),
        )?;
        self.family(Counter, "output_tokens", "Output tokens.", reported(|it| it.output_tokens))?;
        let mut family =
            self.encoder.encode_descriptor("gwhealth_cost_usd", "What calls cost.", None, Counter)?;
        for (labels, cost) in reported(|it| it.cost) {
            let labels = given(labels, self.store_id);
            family.encode_family(&labels)?.encode_counter::<NoLabelSet, _, u64>(&usd(cost as i64), None)?;
        }
        Ok(())
    }

    fn latency(&mut self, answers: Answers<'a>) -> fmt::Result {
        let is_timed = |tally: &Tally| {
            [&tally.duration, &tally.first_token, &tally.request].iter().any(|it| !it.is_empty())
        };
        let mut timed: Vec<_> = answers.into_iter().filter(|(_, tally)| is_timed(tally)).collect();
        timed.sort_by_key(|(_, tally)| Reverse(tally.n));
        let left_out = timed.drain(timed.len().min(MAX_HISTOGRAMS)..).count() as u64;
        self.single(
            Gauge,
            "histograms_left_out",
            "Sets of labels that are too quiet for histograms.",
            left_out,
        )?;
        let times =
            |of: fn(&Tally) -> (Sum, &Counts)| timed.iter().map(move |(labels, tally)| (*labels, of(tally)));
        let help = "How long answered calls took.";
        self.histograms("call_duration_seconds", help, times(|it| (it.duration_ms, &it.duration)))?;
        let help = "How long answered calls took to their first content.";
        self.histograms("first_token_seconds", help, times(|it| (it.first_token_ms, &it.first_token)))?;
        let help = "How long clients waited for their answers.";
        self.histograms("request_duration_seconds", help, times(|it| (it.request_ms, &it.request)))
    }

    fn single(&mut self, kind: MetricType, name: &str, help: &str, value: u64) -> fmt::Result {
        self.family(kind, name, help, [([], value)])
    }

    /// Samples with the same labels are added up.
    fn family<const N: usize>(
        &mut self,
        kind: MetricType,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (Labels<'a, N>, u64)>,
    ) -> fmt::Result {
        let mut sums = BTreeMap::<_, u64>::new();
        samples.into_iter().for_each(|(labels, value)| *sums.entry(labels).or_default() += value);
        let name = format!("gwhealth_{name}");
        let mut family = self.encoder.encode_descriptor(&name, help, None, kind)?;
        for (labels, value) in sums {
            let labels = given(labels, self.store_id);
            let mut sample = family.encode_family(&labels)?;
            match kind {
                Counter => sample.encode_counter::<NoLabelSet, _, u64>(&value, None)?,
                _ => sample.encode_gauge(&value)?,
            }
        }
        Ok(())
    }

    fn histograms<'t>(
        &mut self,
        name: &str,
        help: &str,
        histograms: impl Iterator<Item = (Labels<'a, 6>, (Sum, &'t Counts))>,
    ) -> fmt::Result {
        let name = format!("gwhealth_{name}");
        let mut family = self.encoder.encode_descriptor(&name, help, None, MetricType::Histogram)?;
        let (lowest, highest) = (bucket(LOWEST_BOUND_MS), bucket(HIGHEST_BOUND_MS));
        let bounds =
            (lowest..=highest).step_by(PER_DOUBLING.into()).map(|bucket| upper_bound(bucket) / 1000.0);
        let empty: Vec<(f64, u64)> = bounds.map(|bound| (bound, 0)).collect();
        for (labels, (sum_ms, buckets)) in histograms.filter(|(_, (_, buckets))| !buckets.is_empty()) {
            let (labels, mut counts) = (given(labels, self.store_id), empty.clone());
            for (bucket, n) in buckets.iter().filter(|&(bucket, _)| bucket <= highest) {
                counts[usize::from(bucket.saturating_sub(lowest) / PER_DOUBLING)].1 += n as u64;
            }
            let (sum, count) = (sum_ms.total as f64 / 1000.0, buckets.total() as u64);
            family.encode_family(&labels)?.encode_histogram::<NoLabelSet>(sum, count, &counts, None)?;
        }
        Ok(())
    }
}

fn given<'a, const N: usize>(
    labels: Labels<'a, N>,
    store_id: Option<&'a str>,
) -> Vec<(&'static str, &'a str)> {
    labels.into_iter().chain([("store", store_id)]).filter_map(|(key, value)| Some((key, value?))).collect()
}

/// The served model is no label here, since queries for the released labels would miscount with one more.
fn labels(key: SeriesKey<'_>) -> Labels<'_, 6> {
    let SeriesKey { provider, model_id, requested_model_id, reason, route, deployment, .. } = key;
    [
        ("provider", provider),
        ("model", model_id),
        ("requested_model", requested_model_id),
        ("reason", reason),
        ("route", route),
        ("deployment", deployment),
    ]
}

/// A zero for each way that a configured model can fail, since `increase()` misses a series' first sample.
/// An error has the route and the deployment that the model's answers have.
fn errors_to_come<'a>(
    report: &'a DeepReport,
    series: &'a [(Series, Tally)],
) -> impl Iterator<Item = (SeriesKey<'a>, u64)> {
    let primary = report.model_id.iter().map(|model| (model, report.provider.as_deref()));
    let models = primary.chain(report.fallbacks.iter().map(|model| (model, provider_of(model))));
    let keys = models.flat_map(|(model, provider)| {
        let plain = SeriesKey { model_id: Some(model), provider, ..SeriesKey::default() };
        let known = series.iter().map(|(series, _)| series.key.borrowed());
        known.filter(move |key| key.model_id == plain.model_id).chain([plain])
    });
    keys.flat_map(|key| {
        let error = SeriesKey { kind: Kind::Error, requested_model_id: None, ..key };
        Reason::iter().map(move |reason| (SeriesKey { reason: Some(reason.as_str()), ..error }, 0))
    })
}
