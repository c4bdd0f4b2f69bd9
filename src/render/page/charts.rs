//! A period's headline figures, and its charts.

use indexmap::IndexSet;
use maud::{Markup, html};

use super::parts::{Page, link, name};
use super::plot::{Layer, Paint, Plot, Shape};
use crate::clock::MINUTE;
use crate::history::dashboard::{Curve, Figures};
use crate::history::subject::Subject;
use crate::history::totals::{Percentiles, Totals};
use crate::text::words::{counted, latency, length, number, percent, visible};

/// Models beyond these are drawn as one.
const MAX_MODELS: usize = 8;
/// A model keeps its colour in good times and bad, so none of these is a warm one.
const COOL: [&str; 12] = [
    "#5b8fe0", "#43c0a0", "#b79cf0", "#33578f", "#8fd3ee", "#2c7a5c", "#7552c4", "#a5d88c", "#1f8fa8",
    "#c3cdf7", "#5fa33f", "#4b4fd1",
];

pub(super) fn figures(page: Page<'_>) -> Markup {
    let Figures { totals, duration, first_token } = &page.data.whole;
    let is_of_requests = page.data.focus.is_of_requests();
    let top_reason = page.data.errors_by_reason.first();
    let top_reason = top_reason.map(|top| format!("{} {}", percent(top.total, totals.errors), top.name));
    let (lost, mut fallbacks) = match is_of_requests {
        true => ("lost", format!("{} of requests", percent(totals.fallbacks, totals.tried))),
        false => ("failed", "requests meant for it".into()),
    };
    if totals.fallback_steps > 0 {
        fallbacks += &format!(", and {}", counted(totals.fallback_steps, "tool step"));
    }
    let lost = match totals.lacks_failures {
        true => "losses are not reported".into(),
        false => format!("{} {lost}", number(totals.failures)),
    };
    let mut figures = vec![
        (unit(page.data.focus), number(totals.tried), format!("{} answered", number(totals.answers))),
        ("Availability", availability(totals), lost),
        ("Fallbacks", number(totals.fallbacks), fallbacks),
        ("Failed calls", number(totals.errors), top_reason.unwrap_or_else(|| "none recorded".into())),
    ];
    figures.retain(|(heading, ..)| {
        *heading != "Fallbacks" || !matches!(page.data.focus, Subject::Deployment(..))
    });
    let report = &page.data.report;
    if report.downtime() > 0 && is_of_requests {
        let axis = &page.data.axis.span;
        let share = percent(report.downtime(), axis.end - axis.start);
        figures.insert(2, ("No worker", length(report.downtime()), format!("{share} more downtime")));
    }
    for (heading, times) in [("Latency, p50", duration), ("First token, p50", first_token)] {
        figures
            .extend(times.map(|times| (heading, latency(times.p50), format!("p95 {}", latency(times.p95)))));
    }
    html! {
        dl.card.figures {
            @for (heading, figure, remark) in figures {
                div { dt { (heading) } dd.figure { (figure) } dd.quiet { (remark) } }
            }
        }
    }
}

/// What a subject is measured by.
pub(super) fn unit(subject: Subject<'_>) -> &'static str {
    if subject.is_of_requests() { "Requests" } else { "Calls" }
}

/// Rounded down, so that it never flatters.
pub(super) fn availability(totals: &Totals) -> String {
    match (10_000 * totals.answers)
        .checked_div(totals.answers + totals.failures)
        .filter(|_| !totals.lacks_failures)
    {
        None => "–".into(),
        Some(whole @ (0 | 10_000)) => format!("{}%", whole / 100),
        Some(nines @ 9990..) => format!("99.{}%", nines % 100),
        Some(share) => format!("{}.{}%", share / 100, share % 100 / 10),
    }
}

/// What became of the requests, and why calls failed.
pub(super) fn outcomes(page: Page<'_>) -> Markup {
    let data = page.data;
    let per =
        format!("per {}", if data.axis.step == MINUTE { "minute".into() } else { length(data.axis.step) });
    // The scale reaches a fifth of the traffic, so that background errors look as small as they are.
    let least = data.bars.iter().map(|bar| bar.totals.answers).max().unwrap_or(0) / 5;
    let plot = |layers, least| Plot { page, layers, shape: Shape::Bars(least), is_labelled: true };
    html! {
        div.charts {
            (figure("requests", unit(data.focus), &per, &plot(requests(page), 0)))
            (figure("errors", "Failed calls", &per, &plot(errors(page), least)))
        }
    }
}

/// Who answered, and how fast.
pub(super) fn answers(page: Page<'_>) -> Markup {
    let plot = |layers, shape| Plot { page, layers, shape, is_labelled: false };
    let (duration, first_token) =
        (times(page, |figures| figures.duration), times(page, |figures| figures.first_token));
    html! {
        div.charts {
            (figure("models", "Who answered", "share of answered calls", &plot(models(page), Shape::Shares)))
            (figure("latency", "Time to the whole answer", "", &plot(duration, Shape::Times)))
            (figure("first-token", "Time to the first token", "", &plot(first_token, Shape::Times)))
        }
    }
}

/// A chart with nothing in it is left out.
fn figure(id: &str, heading: &str, remark: &str, plot: &Plot<'_>) -> Markup {
    html! {
        @if !plot.layers.is_empty() {
            figure.card id={ "chart-" (id) } {
                figcaption { h3 { (heading) " " span.quiet { (remark) } } }
                (plot.draw(heading))
            }
        }
    }
}

fn layer(name: &str, paint: Paint, values: Vec<i64>, amount: String) -> Layer {
    Layer { name: name.into(), legend: html! { (name) " " span.quiet { (amount) } }, paint, values }
}

fn requests(page: Page<'_>) -> Vec<Layer> {
    let parts = |totals: &Totals| match page.data.focus.is_of_requests() {
        true => [totals.answers - totals.fallbacks, totals.fallbacks, totals.unanswered],
        false => [totals.answers, 0, 0],
    };
    let rest = |totals: &Totals| totals.tried - parts(totals).iter().sum::<i64>();
    let kinds = [
        ("answered", "answered"),
        ("by a fallback", "fallback"),
        ("unanswered", "unanswered"),
        ("failed", "failed"),
    ];
    let layers = kinds.into_iter().enumerate().filter_map(|(place, (name, class))| {
        let value =
            |bar: &Figures| parts(&bar.totals).get(place).copied().unwrap_or_else(|| rest(&bar.totals));
        let values: Vec<_> = page.data.bars.iter().map(value).collect();
        let total = values.iter().sum();
        (total > 0).then(|| layer(name, Paint::Class(class), values, number(total)))
    });
    layers.collect()
}

fn errors(page: Page<'_>) -> Vec<Layer> {
    let of_reason = |Curve { name, total, bars }: &Curve| {
        let colour = match name.as_str() {
            "rate_limit" => "#ee9b2c",
            "server" => "#dc4848",
            "billing" => "#9a55d6",
            "authentication" => "#e46fb0",
            "model_access" => "#94603a",
            "transport" => "#2a9db5",
            "invalid_request" => "#a9b04a",
            _ => "#8b94a3",
        };
        layer(name, Paint::Colour(colour), bars.clone(), number(*total))
    };
    page.data.errors_by_reason.iter().map(of_reason).collect()
}

/// Models in trouble, and those that stood in for them, get a layer of their own before the busiest do.
fn models(page: Page<'_>) -> Vec<Layer> {
    let (data, all) = (page.data, &page.data.answers_by_model);
    let incidents = page.incidents().rev().filter(|incident| !incident.is_of_workers());
    let involved = incidents
        .flat_map(|incident| incident.model_id.as_deref().into_iter().chain(incident.fell_back_to()));
    let first: IndexSet<_> = involved.collect();
    let mut curves: Vec<_> = all.iter().collect();
    curves.sort_by_key(|curve| first.get_index_of(curve.name.as_str()).unwrap_or(usize::MAX));
    let (own, rest) = curves.split_at(if all.len() <= MAX_MODELS + 1 { all.len() } else { MAX_MODELS });
    let answers = all.iter().map(|curve| curve.total).sum();
    let of_model = |curve: &&Curve| {
        let (model, subject) = (curve.name.as_str(), Subject::Model(&curve.name));
        let colour = COOL[data.model_numbers.get(model).unwrap_or(&0) % COOL.len()];
        let legend = html! {
            (link(page.href_about(subject), name(model))) " " span.quiet { (percent(curve.total, answers)) }
        };
        Layer {
            name: visible(model).into(),
            legend,
            paint: Paint::Colour(colour),
            values: curve.bars.clone(),
        }
    };
    let others = (!rest.is_empty()).then(|| {
        let values: Vec<i64> =
            (0..data.axis.bars).map(|bar| rest.iter().map(|curve| curve.bars[bar]).sum()).collect();
        let share = percent(values.iter().sum(), answers);
        layer(&format!("{} others", number(rest.len() as i64)), Paint::Class("others"), values, share)
    });
    // One model answering everything is no news.
    own.iter().map(of_model).chain(others).filter(|_| all.len() > 1).collect()
}

fn times(page: Page<'_>, of: fn(&Figures) -> Option<Percentiles>) -> Vec<Layer> {
    let Some(whole) = of(&page.data.whole) else { return Vec::new() };
    let line = |name, pick: fn(Percentiles) -> f64| {
        let values = page.data.bars.iter().map(|bar| of(bar).map_or(0, |times| (pick(times) as i64).max(1)));
        layer(name, Paint::Class(name), values.collect(), latency(pick(whole)))
    };
    vec![line("p50", |times| times.p50), line("p95", |times| times.p95)]
}
