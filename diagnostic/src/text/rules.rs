//! What a message means, from what it speaks of and what it says of that.
//!
//! The first rule that matches wins, so narrow rules come before the wide ones that they overlap.

use super::pattern::{Pattern, Rule, about, near, sequence, word};
use super::terms::*;
use crate::Reason::{Authentication, Billing, InvalidRequest, ModelAccess, RateLimit, Server, Unrecognized};
use crate::cause::*;

const ANY_MODEL: Terms = MODEL | FOR_MODEL;
const SETTING: Terms = FIELD | FEATURE | MAX_OUTPUT;
const FAULT: Terms =
    INVALID | UNSUPPORTED | LACKS | UNKNOWN | MISSING | EMPTY | REQUIRED | DUPLICATE | FAILED | NOT | DENIED;
const TOO_MUCH: Terms = EXCEEDED | EXHAUSTED | TOO_MANY;
#[rustfmt::skip]
const PART_OF_CALL: Terms = SETTING | INPUT | TURN | ATTACHMENT | SCHEMA | TOOL | TOOL_DEFINITION | TOOL_CALL
    | TOOL_RESULT | CONTEXT | LENGTH | SYNTAX | UNREADABLE | OUTPUT | PRODUCED;

/// A fault of the request under a status that blames the server or the model. One in the answer is theirs.
const fn refusal(pattern: Pattern) -> Rule {
    let pattern = pattern.unless_anywhere(OUTPUT | PRODUCED | NO_NETWORK);
    pattern.only(Server).or(ModelAccess).or(Unrecognized).means(SOME_REQUEST)
}

/// Under a status that blames the request, or none, a message that names no part of it, nor any of `terms`.
const fn blameless(pattern: Pattern, terms: Terms) -> Pattern {
    pattern.unless_anywhere(PART_OF_CALL | terms).only(InvalidRequest).or(Unrecognized)
}

/// Rules that hold under any status.
#[rustfmt::skip]
pub(super) const CLEAR: &[Rule] = &[
    // Tools come first, because these messages quote most of the user's own words.
    near(TOOL_CALL, FAILED, 3).unless(TOOL_RESULT | UNSUPPORTED | LACKS | REQUIRED).means(SOME_REQUEST),
    near(TOOL_DEFINITION, FAULT | TOO_LONG, 12).unless(TOOL_CALL | TOOL_RESULT).means(BAD_TOOL_SCHEMA),
    near(TOOL, SCHEMA, 6).with(FAULT | TOO_LONG).unless(TOOL_CALL).means(BAD_TOOL_SCHEMA),
    about(TOOL_RESULT, MISSING | EXHAUSTED, 1).means(NO_TOOL_OUTPUT),
    near(TOOL_RESULT, UNPAIRED, 1).means(NO_TOOL_OUTPUT),
    sequence(&[TOOL_RESULT, INVALID], 0).unless(INPUT | NAME).means(NO_TOOL_OUTPUT),
    sequence(&[TOOL_CALL, EXISTS, NO], 1).means(NO_TOOL_OUTPUT),
    sequence(&[NO, TOOL_RESULT], 0).unless(TOOL_CALL).means(NO_TOOL_OUTPUT),
    sequence(&[NO, TOOL_RESULT, EXISTS], 0).means(NO_TOOL_OUTPUT),
    sequence(&[TOOL_CALL, NO | NOT | REQUIRED | MISSING, TOOL_RESULT], 5).unless(TOOL_DEFINITION).means(NO_TOOL_OUTPUT),
    sequence(&[REQUIRED | MISSING, TOOL_RESULT], 1).unless(INPUT | TOOL_CALL | TOKENS | MAYBE_KEY).means(NO_TOOL_OUTPUT),

    // A suspension often gives a policy as its cause, but it stops every request.
    word(DISABLED).with(VIOLATES).unless(INPUT | REQUEST).means(SOME_AUTH),
    sequence(&[ACCOUNT, BLOCKED | DENIED | ENDED | FLAGGED], 0).unless(ANY_MODEL | PART_OF_CALL | NAME | REQUEST | MONEY | BILLING | OVERDUE).means(SOME_AUTH),
    sequence(&[MODEL, BLOCKED, FOR], 0).unless(INPUT | REQUEST | OUTPUT | HARMFUL | FLAGGED).means(NO_MODEL),
    word(FLAGGED).unless(ACCOUNT | KEY).means(POLICY),
    near(SAFETY, BLOCKED | VIOLATES, 10).means(POLICY),
    sequence(&[DENIED, FOR, SAFETY], 0).unless(ACCOUNT | KEY | ANY_MODEL).means(POLICY),
    about(SAFETY, FAILED, 1).unless(SERVER | TIMEOUT).means(POLICY),
    near(INPUT | OUTPUT | ATTACHMENT, HARMFUL, 4).means(POLICY),
    about(INPUT | OUTPUT, BLOCKED | VIOLATES, 1).in_order().unless(FIELD | SCHEMA | LIMIT | TOKENS | SERVER | ROUTE | EMPTY | INVALID).means(POLICY),
    about(INPUT, VIOLATES, 3).in_order().unless(SETTING | NAME | SCHEMA | LIMIT | TOKENS | INVALID).means(POLICY),

    // An allowance of zero, or one counted in hours or days, does not come back with a retry.
    word(ZERO_LIMIT).with(QUOTA | RATE).means(NO_QUOTA),
    near(PER_DAY, LIMIT | QUOTA | RATE | TOO_MUCH, 12).unless(PER_MINUTE | CONTEXT | ATTACHMENT | RETIRED | TIMEOUT | CAPACITY).means(NO_QUOTA),
    // These often go on to advertise a paid plan, or to ask for a shorter prompt.
    word(PER_MINUTE).with(LIMIT | QUOTA | RATE | TOO_MUCH | TOO_LONG).means(RATE_LIMITED),
    word(METRIC).with(EXCEEDED).means(RATE_LIMITED),
    sequence(&[TOO_MANY, TOKENS, TEMPORARY], 2).means(RATE_LIMITED),

    // These come before the rules for money, because a context is also called a budget.
    sequence(&[INPUT, TOKENS, EXCEEDED], 1).with(NUMBER).unless(QUOTA | RATE | PLAN | ATTACHMENT).means(TOO_MUCH_CONTEXT),

    // Money and allowances.
    word(OVERDUE).means(NO_QUOTA),
    near(MONEY, EXHAUSTED | EXCEEDED | EXPIRED, 5).unless(CONTEXT | MAX_OUTPUT | FEATURE | TIMEOUT).means(NO_QUOTA),
    sequence(&[MONEY, REQUIRED], 0).means(NO_QUOTA),
    about(MONEY, NO | REQUIRED | EMPTY | DENIED, 2).unless(CONTEXT).means(NO_QUOTA),
    near(MONEY, NOT | UNAVAILABLE | LIMIT, 0).unless(CONTEXT | DOWN).means(NO_QUOTA),
    about(QUOTA, EXHAUSTED | EXPIRED, 4).unless(RATE).means(NO_QUOTA),
    near(PLAN, EXHAUSTED, 2).unless(CAPACITY | RATE).means(NO_QUOTA),
    sequence(&[NO | UNAVAILABLE, QUOTA], 1).means(NO_QUOTA),
    about(BILLING, REQUIRED | NO | MISSING | DISABLED | UNAVAILABLE | FAILED | INVALID | BLOCKED | LIMIT, 2)
        .unless(FIELD | NAME | CONNECTION | OUTAGE).means(NO_QUOTA),
    about(PLAN, EXPIRED | ENDED | DISABLED, 2).unless_anywhere(ANY_MODEL).means(NO_QUOTA),
    near(ACCOUNT, DISABLED | UNAVAILABLE, 3).with(BILLING | MONEY).means(NO_QUOTA),

    // The provider's capacity, then the caller's rate, then an allowance that names no period.
    about(CAPACITY, NO | UNAVAILABLE | EXHAUSTED | EXCEEDED | HIGH | BUSY | LIMIT, 2).unless_anywhere(QUOTA).means(OVERLOADED),
    about(DEMAND, HIGH | TOO_MANY, 1).means(OVERLOADED),
    near(RATE, TOO_MUCH | HIGH, 6).unless(ATTACHMENT | TOOL | TOOL_CALL | FIELD | DEMAND | CAPACITY | MONEY).means(RATE_LIMITED),
    word(TOO_OFTEN).unless(DEMAND | CAPACITY | BUSY | WORKLOAD).means(RATE_LIMITED),
    about(QUOTA, EXCEEDED, 4).unless(CONTEXT).unless_anywhere(SECONDS).means(NO_QUOTA),
    sequence(&[QUOTA | PLAN | KEY | MAYBE_KEY, LIMIT], 1).with(EXCEEDED | EXHAUSTED).unless(CONTEXT | TOKENS | LENGTH).means(NO_QUOTA),

    // The size of the prompt.
    near(CONTEXT, EXCEEDED | TOO_LONG, 12).unless(TIMEOUT).means(TOO_MUCH_CONTEXT),
    about(CONTEXT, LIMIT | HIGH, 1).unless(FAILED | INVALID).means(TOO_MUCH_CONTEXT),
    near(CONTEXT, TOKENS, 8).with(NUMBER).means(TOO_MUCH_CONTEXT),
    about(INPUT, TOO_LONG, 3).unless(ATTACHMENT | FIELD | NAME | TOOL_CALL).means(TOO_MUCH_CONTEXT),
    near(TOKENS | LENGTH, EXCEEDED | TOO_MANY | TOO_LONG, 5).with(INPUT).unless(ATTACHMENT | TOOL_CALL).means(TOO_MUCH_CONTEXT),
    sequence(&[REDUCE, LENGTH, INPUT], 1).means(TOO_MUCH_CONTEXT),

    // Credentials, and the account that they belong to.
    about(KEY, INVALID | EXPIRED | DISABLED | MISSING | EMPTY | NO | REQUIRED | UNKNOWN | BLOCKED, 3)
        .unless(ANY_MODEL).means(BAD_CREDENTIALS),
    about(KEY, INVALID | EXPIRED | DISABLED, 0).means(BAD_CREDENTIALS),
    about(KEY, UNAVAILABLE | VALID | FAILED, 2).unless(ANY_MODEL | LIMIT | DENIED).means(BAD_CREDENTIALS),
    about(MAYBE_KEY | LOGIN, EXPIRED, 4).unless(ATTACHMENT | FEATURE).means(BAD_CREDENTIALS),
    sequence(&[MAYBE_KEY, ACCOUNT, INVALID], 2).means(BAD_CREDENTIALS),
    sequence(&[ACCOUNT, DISABLED], 3).unless(ANY_MODEL | SETTING).unless_anywhere(TOP_UP).means(SOME_AUTH),
    sequence(&[DISABLED, ACCOUNT], 0).unless(ANY_MODEL | SETTING).unless_anywhere(TOP_UP).means(SOME_AUTH),
    about(KEY, ALLOWED, 1).unless(ANY_MODEL).means(SOME_AUTH),

    // One request named something of its own that is gone, which providers answer like a missing model.
    about(ATTACHMENT, MISSING | EXPIRED, 4).unless(MODEL | SERVER).means(SOME_REQUEST),
    sequence(&[DENIED, ATTACHMENT], 2).unless(ANY_MODEL).means(SOME_REQUEST),
    sequence(&[NO, ATTACHMENT, EXISTS], 0).means(SOME_REQUEST),
    word(LOADING).with(FAILED | UNKNOWN).unless(MISSING).means(SOME_SERVER),

    // "The model does not support tools" is about the tools.
    sequence(&[LACKS, SETTING | ATTACHMENT], 2).unless(PLAN).means(UNSUPPORTED_FIELD),
    sequence(&[UNKNOWN, FIELD], 1).means(UNSUPPORTED_FIELD),
    about(SETTING, UNSUPPORTED, 4).means(UNSUPPORTED_FIELD),
    about(FIELD, DENIED | UNKNOWN | RETIRED, 1).unless(MODEL | ACCOUNT).means(UNSUPPORTED_FIELD),
    sequence(&[SETTING | NAME, UNSUPPORTED | UNAVAILABLE | RETIRED | DENIED, FOR_MODEL], 1).unless(MODEL | ROUTE).means(UNSUPPORTED_FIELD),
    sequence(&[NO | UNAVAILABLE, ROUTE, SETTING], 4).unless(ANY_MODEL).means(UNSUPPORTED_FIELD),

    near(ANY_MODEL | SERVER | ROUTE, BUSY, 6).means(OVERLOADED),
    word(WORKLOAD).means(OVERLOADED),
    sequence(&[SERVER, HIGH], 0).means(OVERLOADED),

    // The model: unknown, retired, or closed to this key, plan or region.
    about(MODEL, MISSING | RETIRED | DISABLED | DENIED | EXPIRED, 5).in_order().unless(FEATURE | OMITTED).means(NO_MODEL),
    sequence(&[MISSING | RETIRED | UNKNOWN | INVALID | UNSUPPORTED | LACKS | UNAVAILABLE, MODEL], 0).unless(OMITTED).means(NO_MODEL),
    sequence(&[MODEL, UNKNOWN | INVALID], 0).means(NO_MODEL),
    word(NO_PROFILE).with(ANY_MODEL).means(NO_MODEL),
    sequence(&[DENIED | UNAUTHORIZED, ANY_MODEL], 5).unless(SETTING).means(NO_MODEL),
    sequence(&[NO | UNAVAILABLE | UNKNOWN | MISSING, ROUTE], 0).unless(TEMPORARY | API).means(NO_MODEL),
    near(PLAN, UNAVAILABLE | UNSUPPORTED | LACKS | REQUIRED | DENIED, 5).with(ANY_MODEL).means(NO_MODEL),
    near(REGION, UNSUPPORTED | LACKS | UNAVAILABLE | DOWN | DENIED | BLOCKED, 5).unless(SETTING | TEMPORARY).means(NO_MODEL),

    // This rule is last, because its words are also the name of status 429, whatever the cause.
    sequence(&[TOO_MANY, REQUEST], 1).means(RATE_LIMITED),
];

/// What makes a refusal plain enough to overrule a status that blames the server.
#[rustfmt::skip]
pub(super) const PLAIN_REFUSALS: &[Rule] = &[
    about(KEY | MAYBE_KEY | LOGIN | ACCOUNT, INVALID | EXPIRED | DISABLED | MISSING | EMPTY | NO | REQUIRED | UNKNOWN | BLOCKED | DENIED | ENDED | FLAGGED, 1)
        .unless(OUTAGE | DOWN | CONNECTION | TIMEOUT | CAPACITY | TEMPORARY).means(SOME_AUTH),
    about(KEY | ACCOUNT, INVALID | EXPIRED | DISABLED, 3).in_order().means(SOME_AUTH),
    sequence(&[LOGIN, FAILED], 0).unless(TEMPORARY | OUTAGE | DOWN | CONNECTION | TIMEOUT).means(SOME_AUTH),
    word(UNAUTHORIZED | FORMALITY | VIOLATES).means(SOME_AUTH),
    near(MONEY | QUOTA | BILLING | PLAN | LIMIT | PER_DAY, TOO_MUCH | EXPIRED | EMPTY | NO | REQUIRED | DISABLED | ENDED | LIMIT, 12).means(NO_QUOTA),
    word(OVERDUE | TOP_UP | ZERO_LIMIT | BUY).means(NO_QUOTA),
];

/// Rules whose words are common, so that they hold only beside what the status and type say.
#[rustfmt::skip]
pub(super) const HEDGED: &[Rule] = &[
    word(TOOL_DEFINITION).unless(TOOL_CALL | TOOL_RESULT).only(InvalidRequest).means(BAD_TOOL_SCHEMA),
    about(TOOL, INVALID | DUPLICATE, 3).unless(TOOL_CALL | TOOL_RESULT | FIELD | INPUT | OUTPUT | PRODUCED).only(InvalidRequest).means(BAD_TOOL_SCHEMA),
    word(SAFETY).unless(SETTING | ATTACHMENT | NAME | ACCOUNT | MISSING | TIMEOUT).unless_anywhere(DISABLED).only(InvalidRequest).or(ModelAccess).or(Unrecognized).means(POLICY),
    word(HARMFUL).unless(DENIED | ACCOUNT | KEY | CALLER | REGION | ANY_MODEL | SETTING).only(ModelAccess).means(POLICY),
    about(INPUT, DENIED, 1).in_order().unless(ANY_MODEL | ACCOUNT | PLAN | SETTING).only(ModelAccess).means(POLICY),

    word(RATE | THROTTLED | TOO_OFTEN).with(LIMIT | THROTTLED | TOO_OFTEN).unless_anywhere(BUSY).except(InvalidRequest).except(Billing).means(RATE_LIMITED),
    word(PROMPT_TOKENS).with(LIMIT | TOO_MUCH | TOO_LONG).unless_anywhere(MONEY | QUOTA | RATE).only(ModelAccess).means(TOO_MUCH_CONTEXT),
    word(TOP_UP).unless_anywhere(RATE).means(NO_QUOTA),
    about(PLAN, REQUIRED | NO | MISSING | INVALID | UNAVAILABLE, 2).unless(SETTING | DOWN).means(NO_QUOTA),
    near(LIMIT, EXCEEDED | EXHAUSTED, 2).with(RESETS).unless(RATE | TOKENS).except(InvalidRequest).means(NO_QUOTA),
    sequence(&[BUY, MONEY | BILLING], 1).except(RateLimit).means(NO_QUOTA),
    word(MONEY | QUOTA | BILLING | PLAN | LIMIT).only(Billing).means(NO_QUOTA),
    word(MONEY | QUOTA).with(TOO_MUCH).unless_anywhere(RATE | SECONDS | TEMPORARY | OUTAGE).only(RateLimit).or(Server).means(NO_QUOTA),
    word(MONEY | BILLING | QUOTA).only(ModelAccess).means(NO_QUOTA),
    near(PLAN, RESETS | EXCEEDED, 2).unless_anywhere(ANY_MODEL).only(ModelAccess).means(NO_QUOTA),
    near(LIMIT, TOO_MUCH, 4).only(ModelAccess).means(NO_QUOTA),

    sequence(&[SERVER, LIMIT, EXCEEDED], 3).unless(TEMPORARY | LENGTH | TOKENS).only(Server).means(OVERLOADED),
    word(BUSY).unless(NAME).means(OVERLOADED),
    about(MODEL | SERVER, OUTAGE | DOWN, 1).unless_anywhere(RATE | LIMIT | QUOTA | TOO_MUCH).only(RateLimit).means(SOME_SERVER),
    word(RATE | LIMIT | QUOTA | TOO_MUCH | TEMPORARY).only(RateLimit).means(RATE_LIMITED),

    // Under a 429 these would be the tokens of a minute.
    near(TOKENS, TOO_MUCH | TOO_LONG, 5).unless(MAX_OUTPUT).except(RateLimit).means(TOO_MUCH_CONTEXT),
    sequence(&[TOKENS, MAX_OUTPUT, REQUIRED], 1).means(TOO_MUCH_CONTEXT),
    sequence(&[INPUT, REQUIRED, TOKENS], 5).with(NUMBER).only(InvalidRequest).means(TOO_MUCH_CONTEXT),
    sequence(&[INPUT, EXCEEDED, LIMIT], 2).unless_anywhere(SETTING | NAME | ATTACHMENT | MONEY | QUOTA | PLAN | RESETS).only(InvalidRequest).or(Server).means(TOO_MUCH_CONTEXT),
    sequence(&[LIMIT, LENGTH], 1).with(EXCEEDED).unless(SETTING | NAME | ATTACHMENT).only(InvalidRequest).means(TOO_MUCH_CONTEXT),
    sequence(&[MAX_OUTPUT, REQUIRED, NO_ROOM], 0).means(TOO_MUCH_CONTEXT),
    sequence(&[TOKENS, NUMBER], 1).with(SUPPORTS | LIMIT).unless(MAX_OUTPUT).only(InvalidRequest).means(TOO_MUCH_CONTEXT),
    word(CONTEXT).with(NUMBER | REDUCE).unless(TOOL | SCHEMA).only(InvalidRequest).means(TOO_MUCH_CONTEXT),

    sequence(&[MODEL, LACKS], 1).unless(PLAN | ACCOUNT).only(InvalidRequest).or(Server).or(Unrecognized).means(UNSUPPORTED_FIELD),
    about(MODEL, UNSUPPORTED, 3).in_order().means(NO_MODEL),
    about(MODEL, DOWN, 4).only(Server).means(SOME_SERVER),
    sequence(&[MODEL, ROUTE | SERVER, DOWN], 0).only(Unrecognized).means(SOME_SERVER),
    about(MODEL, UNAVAILABLE, 4).in_order().unless_anywhere(TEMPORARY).except(RateLimit).means(NO_MODEL),
    word(CATALOG).unless_anywhere(SETTING | TEMPORARY).except(RateLimit).means(NO_MODEL),
    sequence(&[NO, MODEL, Terms::MAX], 0).unless_anywhere(TEMPORARY).except(RateLimit).means(NO_MODEL),
    sequence(&[ACCOUNT, REQUIRED, ANY_MODEL], 4).unless(SETTING | INPUT).except(Server).means(NO_MODEL),
    word(UNSUPPORTED | LACKS).unless(API | ROUTE | ACCOUNT | PLAN | MODEL | ATTACHMENT | SCHEMA | TURN | LOGIN | KEY).only(InvalidRequest).means(UNSUPPORTED_FIELD),
    sequence(&[UNKNOWN, NAME], 1).unless(API).only(InvalidRequest).means(UNSUPPORTED_FIELD),
    about(SETTING, UNAVAILABLE | DENIED | RETIRED, 2).only(InvalidRequest).means(UNSUPPORTED_FIELD),
    sequence(&[ONLY, SUPPORTED | SUPPORTS, SETTING | INPUT | STREAM], 1).unless(NUMBER | TURN).only(InvalidRequest).means(UNSUPPORTED_FIELD),
    sequence(&[NOT, FEATURE], 0).with(MODEL).only(InvalidRequest).means(UNSUPPORTED_FIELD),
    sequence(&[STREAM, REQUIRED | UNSUPPORTED], 2).only(InvalidRequest).means(UNSUPPORTED_FIELD),
    sequence(&[FEATURE, REQUIRED], 1).with(SWITCH).means(UNSUPPORTED_FIELD),
    word(ANY_MODEL).unless(SETTING).unless_anywhere(UNREADABLE | OUTAGE).only(ModelAccess).means(NO_MODEL),
    // Some hosts call a model a function.
    sequence(&[TOOL, MISSING, ACCOUNT], 1).only(ModelAccess).means(NO_MODEL),
    sequence(&[API, DENIED], 0).only(InvalidRequest).means(SOME_ACCESS),

    about(STORED, MISSING, 2).only(ModelAccess).means(SOME_REQUEST),
    word(TIMEOUT).except(InvalidRequest).unless(CALLER).means(TIMED_OUT),
    word(UNAUTHORIZED).unless(FEATURE).except(InvalidRequest).means(BAD_CREDENTIALS),
    about(LOGIN, FAILED, 0).unless(ATTACHMENT | DOWN).means(BAD_CREDENTIALS),
    about(MAYBE_KEY | LOGIN, INVALID | MISSING | UNKNOWN | REQUIRED | DISABLED | BLOCKED | UNAVAILABLE, 1).unless(FAILED | OUTAGE | PART_OF_CALL & !FIELD | NAME)
        .except(InvalidRequest).means(BAD_CREDENTIALS),
    near(NOT, KEY, 2).unless_anywhere(TEMPORARY | CONNECTION).only(Server).or(Unrecognized).means(BAD_CREDENTIALS),
    word(FORMALITY).means(SOME_AUTH),
    word(MODEL).unless_anywhere(KEY | MAYBE_KEY | LOGIN | ACCOUNT | UNAUTHORIZED).only(Authentication).means(NO_MODEL),
    word(KEY | MAYBE_KEY | LOGIN | INVALID).only(Authentication).means(BAD_CREDENTIALS),
    about(ACCOUNT, MISSING, 0).only(Authentication).means(BAD_CREDENTIALS),
    word(KEY | MAYBE_KEY | LOGIN | CALLER).unless(UNKNOWN | INPUT).only(ModelAccess).means(SOME_AUTH),
    near(ACCOUNT, DENIED | BLOCKED | VALID | INVALID | FAILED | UNAVAILABLE | LIMIT, 2).unless(ROUTE).only(ModelAccess).means(SOME_AUTH),
    word(DISABLED).unless_anywhere(PART_OF_CALL | API | ROUTE | SERVER | REGION | ANY_MODEL | STORED).only(ModelAccess).means(SOME_AUTH),
    near(CALLER, BLOCKED | DENIED, 3).only(Unrecognized).means(SOME_AUTH),

    sequence(&[STREAM, ENDED, EARLY], 1).means(TRUNCATED),
    about(STREAM, EARLY, 0).except(InvalidRequest).means(TRUNCATED),
    about(STREAM | OUTPUT | PRODUCED, EMPTY, 0).except(InvalidRequest).means(EMPTY_RESPONSE),

    // Gateways and local servers refuse a request under any status.
    refusal(about(REQUEST | INPUT | SETTING | ATTACHMENT, INVALID, 1)),
    refusal(about(FIELD, FAILED, 0)),
    refusal(about(INPUT | SETTING, REQUIRED | EMPTY | MISSING, 1)),
    refusal(sequence(&[NAME, REQUIRED], 0)),
    refusal(about(SCHEMA, INVALID | UNSUPPORTED | TOO_LONG, 2)),
    refusal(about(ATTACHMENT, UNKNOWN | UNSUPPORTED | REQUIRED | TOO_LONG | EXCEEDED | TOO_MANY, 2)),
    refusal(about(MAX_OUTPUT | REQUEST, TOO_LONG, 1)),
    refusal(about(MAX_OUTPUT, EXCEEDED, 1)),
    refusal(word(TURN | TOOL_CALL | TOOL_RESULT).with(FAULT | NO)),
    refusal(word(UNREADABLE | BAD_REQUEST)),

    // Gateways also give 400 when the request is not at fault. The message's subject then decides.
    blameless(word(RATE | THROTTLED).with(LIMIT | THROTTLED), INVALID | NAME).means(RATE_LIMITED),
    blameless(word(MONEY | BILLING | QUOTA), INVALID | NAME).means(NO_QUOTA),
    blameless(word(PLAN), ANY_MODEL).means(NO_QUOTA),
    blameless(word(LOGIN | KEY | UNAUTHORIZED), NAME | ANY_MODEL | API).means(BAD_CREDENTIALS),
    blameless(about(MAYBE_KEY, INVALID | UNAVAILABLE | NO | DISABLED | BLOCKED, 0), NAME | FOR | REQUIRED | FAILED).means(BAD_CREDENTIALS),
    blameless(about(ACCOUNT, DENIED | UNAVAILABLE | BLOCKED | EXPIRED | MISSING, 1), ANY_MODEL | NAME).means(SOME_AUTH),
    blameless(sequence(&[NOT | LACKS | UNAVAILABLE, MODEL], 1), TEMPORARY | FAILED | EMPTY).means(NO_MODEL),
    blameless(sequence(&[ONLY, MODEL, SUPPORTED | ALLOWED | AVAILABLE], 2), 0).or(Server).means(NO_MODEL),
    blameless(word(MODEL).with(MISSING | UNKNOWN | RETIRED | DISABLED | DENIED | ALLOWED | ENDED | PLAN), OMITTED | STORED | TEMPORARY | FAILED | OUTAGE).or(Server).means(NO_MODEL),
    blameless(sequence(&[ROUTE, FOR_MODEL], 2).with(NO | MISSING), TEMPORARY).or(Server).means(NO_MODEL),
    blameless(word(TIMEOUT), NAME | INVALID | REQUIRED).means(TIMED_OUT),
    sequence(&[SERVER, TEMPORARY, DOWN], 0).unless(ATTACHMENT).means(SOME_SERVER),
    blameless(word(OUTAGE | DOWN), ACCOUNT | INVALID | UNSUPPORTED).means(SOME_SERVER),
    blameless(sequence(&[ROUTE, UNAVAILABLE | MISSING | DISABLED], 1), API | DOWN).means(NO_MODEL),
    blameless(sequence(&[SERVER, BROKEN], 0), 0).or(ModelAccess).means(SOME_SERVER),
    blameless(word(OUTAGE), ACCOUNT | INVALID | UNSUPPORTED).only(ModelAccess).means(SOME_SERVER),
    blameless(word(DOWN).with(TEMPORARY | SERVER), ACCOUNT).only(ModelAccess).means(SOME_SERVER),
    blameless(sequence(&[SERVER, REQUEST, FAILED], 0), FAULT & !FAILED | NUMBER).only(ModelAccess).means(SOME_SERVER),
    sequence(&[NO, SUPPORTS, MODEL], 4).unless(SETTING).means(NO_MODEL),
    sequence(&[LACKS, MODEL], 2).unless(SETTING).only(Server).means(NO_MODEL),
    about(SERVER, DENIED, 1).in_order().only(Server).means(SOME_ACCESS),
    // Keeps a request that names no model from being read as one that names an unknown model.
    about(FIELD | INPUT | MODEL, REQUIRED | MISSING | EMPTY, 1).only(InvalidRequest).means(SOME_REQUEST),

    // The host of an image or a tool is the caller's choice.
    word(NO_NETWORK).unless_anywhere(ATTACHMENT).means(NO_CONNECTION),
    word(NO_NETWORK | CONNECTION).only(Unrecognized).means(NO_CONNECTION),
    near(CONNECTION, BROKEN | FAILED | ENDED | MISSING | NOT | INVALID, 2).unless(FIELD).unless_anywhere(ATTACHMENT | TOOL).means(NO_CONNECTION),
    about(SERVER, FAILED | INVALID, 1).only(Unrecognized).means(SOME_SERVER),
    // A refusal that speaks only of what was sent says nothing of the model.
    word(INPUT | SCHEMA | TOKENS).unless_anywhere(ACCOUNT | API | ROUTE | SERVER).only(ModelAccess).means(SOME_REQUEST),
    about(API, INVALID | UNKNOWN | MISSING | NO | NOT, 1).unless_anywhere(ACCOUNT | DISABLED).only(ModelAccess).means(SOME_REQUEST),
    word(DENIED).only(Unrecognized).means(SOME_ACCESS),

    // With no status to go by, the subject is all there is.
    about(API, DISABLED | RETIRED | UNSUPPORTED, 8).only(Unrecognized).means(SOME_ACCESS),
    near(REQUEST, EXCEEDED, 1).unless(PART_OF_CALL).only(Unrecognized).means(RATE_LIMITED),
    word(OUTAGE).only(Unrecognized).means(SOME_SERVER),
    near(SERVER, UNAVAILABLE, 1).only(Unrecognized).means(SOME_SERVER),
    word(SETTING | INPUT | TOOL | SCHEMA).with(FAULT).unless_anywhere(OUTPUT | PRODUCED | LOGIN | ANY_MODEL).only(Unrecognized).means(SOME_REQUEST),
];
