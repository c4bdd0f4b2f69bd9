//! A diagnostic as one integer. The `errors` view reads the same bit fields.

use strum::IntoEnumIterator;

use crate::diagnostic::*;

/// A shift and a width.
type Bits = (u32, u32);

const STATUS: Bits = (0, 10);
const STAGE: Bits = (10, 3);
const ENDPOINT: Bits = (13, 3);
const STREAM: Bits = (16, 1);
const TOOL_COUNT: Bits = (17, 7);
const ITEM_COUNT: Bits = (24, 9);
const TOOL_CHOICE: Bits = (33, 3);
const ITEM_TYPES: Bits = (36, 8);
const OPAQUE_STATE: Bits = (44, 1);
const FAILURE: Bits = (45, 3);
const ERROR_CLASS: Bits = (48, 4);
const ERROR_CODE: Bits = (52, 6);
const PARAMETER: Bits = (58, 4);

/// Leaves out the reason, which the event's label holds, and the two coarse tags.
pub(crate) fn pack(diagnostic: &Diagnostic) -> i64 {
    let fields = [
        (STATUS, diagnostic.status.filter(|status| (100..600).contains(status)).unwrap_or(0)),
        (STAGE, diagnostic.stage as u16),
        (ENDPOINT, diagnostic.endpoint as u16),
        (STREAM, diagnostic.stream.into()),
        (TOOL_COUNT, diagnostic.tool_count.min(64).into()),
        (ITEM_COUNT, diagnostic.item_count.min(256)),
        (TOOL_CHOICE, diagnostic.tool_choice as u16),
        (ITEM_TYPES, diagnostic.item_types.iter().map(|kind| 1 << kind as u16).sum()),
        (OPAQUE_STATE, diagnostic.opaque_state.into()),
        (FAILURE, diagnostic.failure as u16),
        (ERROR_CLASS, diagnostic.error_class as u16),
        (ERROR_CODE, diagnostic.error_code as u16),
        (PARAMETER, diagnostic.parameter as u16),
    ];
    fields.iter().map(|&((shift, _), value)| i64::from(value) << shift).sum()
}

pub(crate) fn unpack(packed: i64) -> Diagnostic {
    macro_rules! word {
        ($kind:ident, $field:ident) => {
            $kind::iter().find(|&word| word as u16 == bits(packed, $field)).unwrap_or($kind::Unrecognized)
        };
    }
    let mut diagnostic = Diagnostic::default();
    diagnostic.status = status(packed);
    diagnostic.stage = word!(Stage, STAGE);
    diagnostic.endpoint = word!(Endpoint, ENDPOINT);
    diagnostic.stream = bits(packed, STREAM) == 1;
    diagnostic.tool_count = bits(packed, TOOL_COUNT) as u8;
    diagnostic.item_count = bits(packed, ITEM_COUNT);
    diagnostic.tool_choice = word!(ToolChoice, TOOL_CHOICE);
    diagnostic.opaque_state = bits(packed, OPAQUE_STATE) == 1;
    diagnostic.failure = word!(Failure, FAILURE);
    diagnostic.error_class = word!(ErrorClass, ERROR_CLASS);
    diagnostic.error_code = word!(ErrorCode, ERROR_CODE);
    diagnostic.parameter = word!(Parameter, PARAMETER);
    for kind in ItemType::iter().filter(|&kind| bits(packed, ITEM_TYPES) >> kind as u32 & 1 == 1) {
        diagnostic.item_types.insert(kind);
    }
    diagnostic
}

pub(crate) fn status(packed: i64) -> Option<u16> {
    Some(bits(packed, STATUS)).filter(|&status| status != 0)
}

fn bits(packed: i64, (shift, width): Bits) -> u16 {
    (packed >> shift & ((1 << width) - 1)) as u16
}
