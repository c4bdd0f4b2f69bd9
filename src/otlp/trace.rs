//! Joins the spans of one trace into requests.
//!
//! Spans arrive when they end, in any order. A call belongs to the nearest agent, tool or entry above it, which is
//! its owner. Among an owner's calls, one that starts after another has failed is that request's next attempt.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use super::memory::Memory;
use super::request::{Attempt, Request};
use super::span::{Blame, Call, Failure, Role, Span};
use crate::clock::{MINUTE, Micros, SECOND};

/// Exporters post every 5 s by default, so the spans of a request that has ended may be one post apart.
pub(super) const SETTLE: Micros = 7 * SECOND;
/// How long a call waits for its owner before it is counted alone.
const WAIT_FOR_OWNER: Micros = 20 * SECOND;
/// A last answer that names its agent waits longer, since the agent can still refuse it.
const WAIT_FOR_AGENT: Micros = MINUTE;
/// How long a failure with no owner waits for a next attempt, which may stream for minutes before it is sent.
const WAIT_FOR_ATTEMPT: Micros = 10 * MINUTE;
/// A call that starts later than this after a failure is a new request.
const MAX_PAUSE: Micros = MINUTE;
/// Clocks that count in milliseconds can make an attempt seem to start before the last one has ended.
const MAX_OVERLAP: Micros = 2000;
/// These two bound the work for a trace that is very deep, circular or wide.
const MAX_DEPTH: usize = 64;
const MAX_PARALLEL: usize = 64;

/// Whether more spans can be waited for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Patience {
    Wait,
    /// The server is stopping or full. Calls are counted, but a request that may still go on is not called lost.
    CountNow,
}

struct Node {
    span: Span,
    arrived: Micros,
    /// Whether its error has been counted, while its request was still open.
    is_counted: bool,
    has_calls_below: bool,
}

/// The owner of some calls.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Owner {
    Found(usize),
    /// The id of the nearest ancestor that has not arrived.
    Missing(u64),
}

impl Node {
    fn wait_for_owner(&self) -> Micros {
        match self.span.call.as_deref() {
            Some(Call { agent: Some(_), asks_for_tool: false, failure: None, .. }) => WAIT_FOR_AGENT,
            _ => WAIT_FOR_OWNER,
        }
    }
}

#[derive(Default)]
pub(super) struct Trace {
    nodes: Vec<Node>,
}

impl Trace {
    pub(super) fn add(&mut self, span: Span, now: Micros) {
        self.nodes.push(Node { span, arrived: now, is_counted: false, has_calls_below: false });
    }

    pub(super) fn len(&self) -> usize {
        self.nodes.len()
    }

    pub(super) fn is_about_a_model(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node.span.role, Role::Call | Role::Agent | Role::Request))
    }

    /// Passes on what can be told by now, and forgets the spans that are no longer needed.
    pub(super) fn settle(
        &mut self,
        now: Micros,
        patience: Patience,
        memory: &mut Memory,
        count: &mut impl FnMut(&Request<'_>),
    ) {
        let Some(trace_id) = self.nodes.first().map(|node| node.span.trace_id) else { return };
        let has_waited = |node: &Node, wait| patience == Patience::CountNow || now - node.arrived >= wait;
        self.nodes.sort_by_key(|node| node.span.id);
        self.nodes.dedup_by_key(|node| node.span.id);
        self.find_attempts(|node| has_waited(node, SETTLE));
        self.drop_late_wrappers(trace_id, memory);
        self.find_cancelled_turns(|node| has_waited(node, SETTLE));
        let mut open = Vec::new();
        for (owner, calls) in self.calls_by_owner() {
            match owner {
                Owner::Found(owner)
                    if calls.iter().chain([&owner]).all(|&at| has_waited(&self.nodes[at], SETTLE)) =>
                {
                    self.count_owned(owner, &calls, count);
                }
                Owner::Found(_) => open.extend(calls),
                Owner::Missing(id) => {
                    // A parent that ended before its call will not come again to end the request.
                    let wait = if memory.arrived.contains(trace_id, id) { 0 } else { WAIT_FOR_ATTEMPT };
                    for chain in self.chains(&calls) {
                        let due = chain
                            .iter()
                            .take_while(|&&at| has_waited(&self.nodes[at], self.nodes[at].wait_for_owner()))
                            .count();
                        if self.count_ownerless(&chain, due, |last| now - last.arrived >= wait, count) {
                            memory.above_calls.insert(trace_id, id);
                        } else {
                            open.extend(chain);
                        }
                    }
                }
            }
        }
        self.forget(&open, |node| has_waited(node, SETTLE));
    }

    fn parent(&self, at: usize) -> Option<usize> {
        self.nodes.binary_search_by_key(&self.nodes[at].span.parent_id, |node| node.span.id).ok()
    }

    fn ancestors(&self, at: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(self.parent(at), |&at| self.parent(at)).take(MAX_DEPTH)
    }

    fn with_role(&self, role: Role) -> Vec<usize> {
        (0..self.len()).filter(|&at| self.nodes[at].span.role == role).collect()
    }

    /// The call that this one is a part of.
    fn wrapper(&self, at: usize) -> Option<usize> {
        let role = |at: usize| self.nodes[at].span.role;
        let nearest =
            self.ancestors(at).find(|&above| matches!(role(above), Role::Call | Role::Agent | Role::Tool));
        nearest.filter(|&above| above != at && role(above) == Role::Call)
    }

    /// Leaves one span with the role of a call for each attempt, among the spans that are ready.
    fn find_attempts(&mut self, is_ready: impl Fn(&Node) -> bool) {
        let mut parts = BTreeMap::<usize, Vec<usize>>::new();
        for at in self.with_role(Role::Call).into_iter().chain(self.with_role(Role::FailedHttp)) {
            for above in self.ancestors(at).collect::<Vec<_>>() {
                self.nodes[above].has_calls_below |= self.nodes[at].span.role == Role::Call;
            }
            let is_in_step = self.parent(at).is_some_and(|parent| self.nodes[parent].span.role == Role::Step);
            if let Some(call) = &mut self.nodes[at].span.call {
                call.hides_failure |= is_in_step;
            }
            let is_call = self.nodes[at].span.role == Role::Call;
            if let Some(wrapper) =
                self.wrapper(at).filter(|&wrapper| is_call || self.parent(at) == Some(wrapper))
            {
                parts.entry(wrapper).or_default().push(at);
            }
        }
        let mut wrappers: Vec<_> = parts.keys().copied().collect();
        wrappers.sort_by_cached_key(|&at| Reverse(self.ancestors(at).count()));
        for wrapper in wrappers {
            let mut own = parts.remove(&wrapper).unwrap_or_default();
            own.retain(|&at| self.nodes[at].span.role != Role::Other);
            if own.iter().chain([&wrapper]).all(|&at| is_ready(&self.nodes[at])) {
                own.sort_by_key(|&at| self.nodes[at].span.end);
                self.unwrap(wrapper, &own);
            }
            if let Some(outer) = self.wrapper(wrapper).and_then(|outer| parts.get_mut(&outer)) {
                outer.extend(own);
            }
        }
    }

    /// A wrapper repeats its parts, so it is no call. But one that was answered after they all failed is the last attempt.
    fn unwrap(&mut self, wrapper: usize, parts: &[usize]) {
        let (Some(whole), Some(&last)) = (self.nodes[wrapper].span.call.clone(), parts.last()) else {
            return;
        };
        let answers = parts.iter().filter(|&&at| self.nodes[at].span.failure().is_none()).count();
        for &at in parts {
            let span = &mut self.nodes[at].span;
            let is_bare_http = std::mem::replace(&mut span.role, Role::Call) == Role::FailedHttp;
            let Some(part) = &mut span.call else { continue };
            part.inherit_names(&whole);
            match (part.failure, whole.failure) {
                (None, None) if answers == 1 => part.inherit_reply(&whole),
                (Some(own), Some(_)) if at == last && (is_bare_http || own.is_unexplained()) => {
                    part.failure = whole.failure;
                }
                _ => {}
            }
        }
        let last_end = self.nodes[last].span.end;
        let span = &mut self.nodes[wrapper].span;
        if answers == 0 && whole.failure.is_none() {
            span.start = span.start.max(last_end).min(span.end);
        } else {
            span.role = Role::Other;
        }
    }

    /// A wrapper that comes after its parts were counted would repeat them.
    fn drop_late_wrappers(&mut self, trace_id: u128, memory: &mut Memory) {
        for late in 0..self.len() {
            if !memory.above_calls.contains(trace_id, self.nodes[late].span.id) {
                continue;
            }
            for at in std::iter::once(late).chain(self.ancestors(late)).collect::<Vec<_>>() {
                let span = &mut self.nodes[at].span;
                match span.role {
                    Role::Agent | Role::Tool => break,
                    Role::Call | Role::Request => span.role = Role::Other,
                    Role::Step | Role::FailedHttp | Role::Other => {}
                }
                memory.above_calls.insert(trace_id, span.parent_id);
            }
        }
    }

    /// A turn that was cancelled in a tool may show it only on the tool's span, which no call then follows.
    fn find_cancelled_turns(&mut self, is_ready: impl Fn(&Node) -> bool) {
        let last_start = self.with_role(Role::Call).into_iter().map(|at| self.nodes[at].span.start).max();
        for tool in self.with_role(Role::Tool) {
            let node = &self.nodes[tool];
            if is_ready(node)
                && matches!(node.span.failure(), Some(Failure { blame: Blame::Caller, .. }))
                && last_start.is_none_or(|start| start < node.span.end - MAX_OVERLAP)
                && let Some(agent) = self.parent(tool).filter(|&at| self.nodes[at].span.role == Role::Agent)
                && let Some(turn) = &mut self.nodes[agent].span.call
            {
                turn.failure.get_or_insert_with(Failure::by_caller);
            }
        }
    }

    /// An agent or a gateway's request that failed before any call stands for its own only attempt.
    fn calls_by_owner(&self) -> BTreeMap<Owner, Vec<usize>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (at, Node { span, has_calls_below, .. }) in self.nodes.iter().enumerate() {
            let owner = match span.role {
                Role::Call => self.owner(at),
                Role::Agent | Role::Request if span.failure().is_some() && !has_calls_below => {
                    Owner::Found(at)
                }
                Role::Agent | Role::Request | Role::Tool | Role::Step | Role::FailedHttp | Role::Other => {
                    continue;
                }
            };
            groups.entry(owner).or_default().push(at);
        }
        groups
    }

    fn owner(&self, call: usize) -> Owner {
        let mut parent_id = 0;
        for at in std::iter::once(call).chain(self.ancestors(call)) {
            let span = &self.nodes[at].span;
            if span.is_entry || matches!(span.role, Role::Agent | Role::Tool) {
                return Owner::Found(at);
            }
            parent_id = span.parent_id;
        }
        Owner::Missing(parent_id)
    }

    /// Sorts calls into runs of attempts, each of which ends with an answer or with its last failure.
    fn chains(&self, calls: &[usize]) -> Vec<Vec<usize>> {
        let span = |at: usize| &self.nodes[at].span;
        let is_for_search = |span: &Span| span.call.as_ref().is_some_and(|call| call.is_for_search);
        let follows = |next: &Span, last: &Span| {
            last.failure().is_some()
                && (-MAX_OVERLAP..=MAX_PAUSE).contains(&(next.start - last.end))
                && is_for_search(next) == is_for_search(last)
        };
        let mut calls = calls.to_vec();
        calls.sort_by_key(|&at| (span(at).start, span(at).end, span(at).failure().is_none()));
        let mut chains = Vec::<Vec<usize>>::new();
        for at in calls {
            let mut recent = chains.iter_mut().rev().take(MAX_PARALLEL);
            match recent.find(|chain| chain.last().is_some_and(|&last| follows(span(at), span(last)))) {
                Some(chain) => chain.push(at),
                None => chains.push(vec![at]),
            }
        }
        chains.sort_by_key(|chain| chain.last().map(|&last| span(last).end));
        chains
    }

    fn count_owned(&mut self, owner: usize, calls: &[usize], count: &mut impl FnMut(&Request<'_>)) {
        let (role, failure) = (self.nodes[owner].span.role, self.nodes[owner].span.failure());
        // Some gateways mark only their own span as failed.
        if let (&[only], Some(failure), Role::Other) = (calls, failure, role)
            && let Some(call) = self.nodes[only].span.call.as_mut()
            && call.failure.is_none()
            && !call.shows_reply()
        {
            call.failure = Some(failure);
        }
        let chains = self.chains(calls);
        let owner = &self.nodes[owner].span;
        for (number, chain) in chains.iter().enumerate() {
            let mut request = Request { has_ended_well: failure.is_none(), ..self.request(chain) };
            if role == Role::Agent {
                request.agent = owner.call.as_ref().and_then(|call| call.agent.as_deref()).or(request.agent);
                request.has_ended = number + 1 == chains.len();
                request.time = owner.start..owner.end;
                request.failure_after_answer = failure;
            }
            count(&request);
        }
    }

    /// Counts the first `due` calls of a chain whose owner has not arrived, and says whether that ends the chain.
    fn count_ownerless(
        &mut self,
        chain: &[usize],
        due: usize,
        is_lost: impl Fn(&Node) -> bool,
        count: &mut impl FnMut(&Request<'_>),
    ) -> bool {
        let Some(last) = chain[..due].last().map(|&last| &self.nodes[last]) else { return false };
        let is_over = due == chain.len() && (last.span.failure().is_none() || is_lost(last));
        let is_step = last.span.call.as_ref().is_some_and(|call| call.asks_for_tool);
        count(&Request { has_ended: is_over && !is_step, ..self.request(&chain[..due]) });
        chain[..due].iter().for_each(|&at| self.nodes[at].is_counted = true);
        is_over
    }

    fn request(&self, chain: &[usize]) -> Request<'_> {
        let attempts: Vec<_> = (chain.iter().map(|&at| &self.nodes[at]))
            .filter_map(|Node { span, is_counted, .. }| {
                Some(Attempt {
                    call: span.call.as_deref()?,
                    time: span.start..span.end,
                    is_counted: *is_counted,
                })
            })
            .collect();
        let time = attempts.first().zip(attempts.last()).map(|(first, last)| first.time.start..last.time.end);
        Request {
            agent: attempts.iter().find_map(|attempt| attempt.call.agent.as_deref()),
            time: time.unwrap_or_default(),
            attempts,
            has_ended: true,
            failure_after_answer: None,
            has_ended_well: false,
        }
    }

    /// Keeps the open calls with their ancestors, and the spans that are too new to be judged.
    fn forget(&mut self, open: &[usize], is_ready: impl Fn(&Node) -> bool) {
        if open.is_empty() {
            return self.nodes.retain(|node| !is_ready(node));
        }
        let mut is_kept: Vec<_> = self.nodes.iter().map(|node| !is_ready(node)).collect();
        for at in open.iter().flat_map(|&at| std::iter::once(at).chain(self.ancestors(at))) {
            is_kept[at] = true;
        }
        // A call that is kept only as an ancestor has been counted.
        let open: HashSet<_> = open.iter().collect();
        for at in self.with_role(Role::Call).into_iter().filter(|at| !open.contains(at)) {
            self.nodes[at].span.role = Role::Other;
        }
        let mut is_kept = is_kept.into_iter();
        self.nodes.retain(|_| is_kept.next() == Some(true));
    }
}
