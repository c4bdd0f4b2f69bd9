//! Bars or lines over time, as SVG that stretches to any width while its text keeps its size.

use std::fmt::Write;

use maud::{Markup, html};

use super::parts::{Page, Tone, short_id};
use crate::clock::{DAY, Micros, Span};
use crate::history::dashboard::round_step;
use crate::history::workers::{WorkerEvent, WorkerEventKind};
use crate::text::words::{latency, number};

const MAX_TICKS: i64 = 7;
const MAX_MARKS: usize = 100;
/// The height of the plot in its own units.
const HEIGHT: f64 = 1000.0;
/// Even one event leaves a mark this high.
const TRACE: f64 = 10.0;
/// The share of the width, in percent, that an incident's label needs on a phone.
const LABEL_WIDTH: f64 = 11.0;

pub(super) enum Paint {
    /// A class of the style sheet.
    Class(&'static str),
    Colour(&'static str),
}

pub(super) struct Layer {
    /// Its name as plain text, for the figures of a bar.
    pub name: String,
    pub legend: Markup,
    pub paint: Paint,
    /// It has a value for each bar, and 0 stands for none.
    pub values: Vec<i64>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    /// Stacked, on a scale that reaches at least this high.
    Bars(i64),
    /// Stacked, each to the full height.
    Shares,
    /// Lines, in milliseconds.
    Times,
}

pub(super) struct Plot<'a> {
    pub page: Page<'a>,
    pub layers: Vec<Layer>,
    pub shape: Shape,
    /// Whether it names the incidents and marks the workers' events.
    pub is_labelled: bool,
}

impl Plot<'_> {
    pub(super) fn draw(&self, label: &str) -> Markup {
        let bars = self.page.data.axis.bars;
        let column = |bar| self.layers.iter().map(move |layer| layer.values[bar]);
        let sums: Vec<i64> = (0..bars).map(|bar| column(bar).sum()).collect();
        let top = match self.shape {
            Shape::Bars(least) => Some(sums.iter().copied().fold(least, i64::max)),
            Shape::Times => (0..bars).flat_map(column).max(),
            Shape::Shares => None,
        };
        let top = top.map(round_up);
        let scale = top
            .map_or(["100%", "50%"].map(String::from), |top| [top, top / 2].map(|value| self.spell(value)));
        let mut floors = vec![0; bars];
        html! {
            div.plot {
                div.scale aria-hidden="true" { @for mark in scale { span { (mark) } } span { "0" } }
                svg role="group" aria-label=(label) {
                    @for y in ["0", "50%", "100%"] { line.grid x2="100%" y1=(y) y2=(y) {} }
                    (self.incidents())
                    svg.bars viewBox={ "0 0 " (bars) " " (HEIGHT) } preserveAspectRatio="none" {
                        @for layer in &self.layers {
                            @let unit = |bar: usize| HEIGHT / top.unwrap_or(sums[bar]) as f64;
                            @let (class, fill) = layer.paint.attributes();
                            @if self.shape == Shape::Times {
                                path.line.(class.unwrap_or_default()) d=(line(&layer.values, unit)) {}
                            } @else {
                                path class=[class] fill=[fill] d=(stack(&layer.values, &mut floors, unit)) {}
                            }
                        }
                        g { @for bar in (0..bars).filter(|&bar| sums[bar] > 0) { (self.target(bar)) } }
                    }
                    @if self.is_labelled { (self.marks()) }
                    (self.ticks())
                }
            }
            ul.legend {
                @for layer in &self.layers {
                    @let (class, fill) = layer.paint.attributes();
                    li { svg.swatch aria-hidden="true" { rect class=[class] fill=[fill] width="10" height="10" {} } (layer.legend) }
                }
                @if self.is_labelled {
                    @if self.page.data.report.downtime() > 0 { li.quiet { svg.swatch aria-hidden="true" { rect.gap width="10" height="10" {} } "no worker" } }
                    @if self.marked().any(|event| event.kind == WorkerEventKind::Lost) { li.quiet { span.mark.bad { "×" } " worker lost" } }
                    @if self.marked().any(|event| event.kind != WorkerEventKind::Lost) { li.quiet { span.mark.neutral { "▾" } " config changed" } }
                }
            }
        }
    }

    fn spell(&self, value: i64) -> String {
        if self.shape == Shape::Times { latency(value as f64) } else { number(value) }
    }

    /// What is pointed at, tapped or focused for a bar's figures. It leads to that bar's time.
    fn target(&self, bar: usize) -> Markup {
        let span = self.page.data.axis.span_of(bar);
        let mut text = bar_time(self.page, &span);
        for layer in self.layers.iter().filter(|layer| layer.values[bar] > 0) {
            let _ = write!(text, "\n{}: {}", layer.name, self.spell(layer.values[bar]));
        }
        let href = self.page.href_during(&span).map(|href| href + "#history");
        html! { a.bar href=[href] { title { (text) } rect x=(bar) width="1" height=(HEIGHT) {} } }
    }

    /// Where a time lies, as a percentage of the width.
    fn place(&self, at: Micros) -> f64 {
        let axis = &self.page.data.axis;
        (100.0 * (at - axis.start) as f64 / axis.length() as f64).clamp(0.0, 100.0)
    }

    /// A band behind each incident, grey where no worker ran. They are named as far as there is room.
    fn incidents(&self) -> Markup {
        let mut labels = Vec::new();
        let mut has_room = |place: f64| {
            let has_room = labels.iter().all(|other: &f64| (place - other).abs() >= LABEL_WIDTH);
            labels.extend(has_room.then_some(place));
            has_room
        };
        let report = &self.page.data.report;
        let band = |class: &str, tone: Tone, span: &Span| {
            let (left, right) = (self.place(span.start), self.place(span.end));
            html! { rect.(class).(tone) x=(percentage(left)) width=(percentage((right - left).max(0.3))) height="100%" {} }
        };
        html! {
            @for gap in report.gaps().take(MAX_MARKS) { (band("gap", Tone::Neutral, &gap)) }
            @for incident in report.in_telling_order().into_iter().filter(|it| self.page.shows(it)).take(MAX_MARKS) {
                @let span = incident.span(report.judged_at);
                @let middle = self.place(span.start.midpoint(span.end)).min(97.0);
                @let tone = Tone::from(incident.verdict());
                @if !incident.is_of_workers() { (band("band", tone, &span)) }
                @if self.is_labelled && has_room(middle) {
                    a.(tone) href={ "#incident-" (incident.id) } {
                        title { (incident.title()) }
                        text.label x=(percentage(middle)) y="-10" { (short_id(incident)) }
                    }
                }
            }
        }
    }

    /// Workers that were lost, and changes of config.
    fn marked(&self) -> impl Iterator<Item = &WorkerEvent> {
        self.page.data.report.workers.within(&self.page.data.axis.span).iter().rev().filter(|event| {
            matches!(event.kind, WorkerEventKind::Lost | WorkerEventKind::Configured)
                || event.previous_model_id.is_some()
        })
    }

    fn marks(&self) -> Markup {
        html! {
            @for event in self.marked().take(MAX_MARKS) {
                @let (tone, symbol) = if event.kind == WorkerEventKind::Lost { (Tone::Bad, "×") } else { (Tone::Neutral, "▾") };
                text.mark.(tone) x=(percentage(self.place(event.at))) y="4" {
                    title { (self.page.time(event.at)) " " (event.sentence()) }
                    (symbol)
                }
            }
        }
    }

    fn ticks(&self) -> Markup {
        let (zone, axis) = (self.page.data.report.zone, &self.page.data.axis);
        let step = round_step(axis.length(), MAX_TICKS);
        let first = axis.start + (-axis.start - zone.offset()).rem_euclid(step);
        let ticks = (0..).map(|tick| first + tick * step).take_while(|&at| self.place(at) < 98.0);
        html! {
            @for at in ticks {
                @let local = at + zone.offset();
                text.tick.minor[local / step % 2 == 1] x=(percentage(self.place(at))) y="100%" dy="16" {
                    (zone.format(at, if local % DAY == 0 { "%b %-d" } else { "%R" }))
                }
            }
        }
    }
}

impl Paint {
    fn attributes(&self) -> (Option<&str>, Option<&str>) {
        match self {
            Self::Class(class) => (Some(class), None),
            Self::Colour(colour) => (None, Some(colour)),
        }
    }
}

/// The first and the last minute of a bar, or its only one.
pub(super) fn bar_time(page: Page<'_>, span: &Span) -> String {
    let (zone, last) = (page.data.report.zone, span.end - 1);
    match [zone.format(span.start, "%b %-d %R"), zone.format(last, "%b %-d %R")] {
        [first, end] if first == end => first,
        [first, _] => format!("{first} to {}", zone.beside(last, span.start, "%R")),
    }
}

fn percentage(share: f64) -> String {
    format!("{share:.2}%")
}

/// One layer's bars, on top of `floors`.
fn stack(values: &[i64], floors: &mut [i64], unit: impl Fn(usize) -> f64) -> String {
    let mut path = String::new();
    for (bar, &n) in values.iter().enumerate().filter(|(_, n)| **n > 0) {
        let [floor, ceiling] =
            [floors[bar], floors[bar] + n].map(|n| (HEIGHT - n as f64 * unit(bar)).round());
        let _ = write!(path, "M{bar} {}h1V{}h-1z", floor.max(TRACE), ceiling.min(floor - TRACE).max(0.0));
        floors[bar] += n;
    }
    path
}

/// It breaks where a bar has no value, and a lone value is a dot.
fn line(values: &[i64], unit: impl Fn(usize) -> f64) -> String {
    let mut path = String::new();
    for (bar, &value) in values.iter().enumerate().filter(|(_, value)| **value > 0) {
        let (y, goes_on) = ((HEIGHT - value as f64 * unit(bar)).round(), bar > 0 && values[bar - 1] > 0);
        let _ = if goes_on { write!(path, "L{bar}.5 {y}") } else { write!(path, "M{bar}.5 {y}h.01") };
    }
    path
}

/// To a number whose half is round too.
fn round_up(most: i64) -> i64 {
    let magnitude = 10_i64.pow(most.max(1).ilog10());
    let mut tops = [12, 16, 20, 30, 40, 50, 60, 80, 100].into_iter().map(|tenths| tenths * magnitude / 10);
    tops.find(|&top| top >= most && top % 2 == 0).unwrap_or(most)
}
