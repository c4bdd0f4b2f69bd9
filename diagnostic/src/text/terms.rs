//! The words of providers' messages, grouped by meaning. To teach a synonym, add it to its group.
//!
//! Words match whole, in any ASCII case and without apostrophes. A hyphen between known words is a space.
//! An entry also stands for itself with a final "s", unless that is listed.
//! The longest entry wins, so "thinking budget" is a field and not money. An entry may be in several groups.

/// A set of the groups below.
pub(super) type Terms = u128;

macro_rules! terms {
    ($($(#[$doc:meta])* $name:ident: $words:expr,)+) => {
        #[allow(non_camel_case_types, clippy::upper_case_acronyms, reason = "named after the constants")]
        enum Bit { $($name,)+ }
        $($(#[$doc])* pub(super) const $name: Terms = 1 << Bit::$name as u8;)+
        /// Each group's entries, separated by commas.
        pub(super) const WORDS: &[(Terms, &str)] = &[$(($name, $words),)+];
    };
}

terms! {
    // What is spoken of.
    KEY: "api key, apikey, api_key, x-api-key, api token, access token, auth token, bearer token, \
        authentication token, authorization token, refresh token, oauth token, security token, session token, \
        server token, credential, model credential, subscription key, access key, secret key, virtual key, jwt, \
        auth credentials, authentication credentials, x-api-key header, api key header, \
        api_key client option, authorization header, auth header, authentication header, bearer, app key, \
        appkey, app secret, client secret, api secret, secretid, secretkey, accesskey, access key id, \
        personal access token, id token, login token, service key, license key, master key, x-goog-api-key, \
        access_token, refresh_token, 令牌, 密钥, 秘钥, 凭证, 凭据, 密匙, 访问密钥, 访问令牌, 卡密",
    /// May be a credential, or a part of the request.
    MAYBE_KEY: "key, token, signature, session, cookie",
    LOGIN: "authentication, authorization, auth, authenticate, oauth, login, log in, sign in, signing in, \
        reauthentication, reauthenticate, re-authenticate, relogin, signin, sign-in, logon, log on, \
        authenticating, authn, certification, sso, noauth, 认证, 鉴权, 身份验证, 登录, 登陆, 授权失败, 身份校验",
    ACCOUNT: "account, organization, organisation, org, project, workspace, team, user, consumer, tenant, \
        resource temporarily, customer, seat, appid, 账户, 账号, 帐号, 帐户, 用户, 组织, 租户, 团队, 项目, \
        企业",
    MONEY: "balance, credit, funds, budget, wallet, spend, spending, cost, points, extra usage, \
        resource package, deposit, coin, money, dollars, usd, prepaid, voucher, tokens remaining, \
        remaining tokens, token balance, token package, token pack, 余额, 积分, 资源包, 点数, 预算, 费用, \
        资金, 钱包, 算力点, 代金券, 余量, 消费",
    QUOTA: "quota, allowance, allocation, usage, request allowance, request quota, free allocated quota, \
        inference limit, entitlement, free usage, free requests, free messages, message limit, 额度, 配额, \
        用量, 限额, 使用量, 次数, 调用量, 免费次数",
    BILLING: "billing, payment, invoice, credit card, bill, dunning, pay, charge, checkout, payment method, \
        付费, 账单, 扣费, 支付, 付款, 缴费, 结算",
    PLAN: "plan, free tier, subscription, tier, trial, membership, license, licence, token plan, subscribers, \
        paid, free period, trial period, promotion, commodity, billed, premium, free users, free account, \
        free version, entitlement, 套餐, 订阅, 会员, 试用, 资费包, 免费版, 免费用户, 付费用户, 体验期, 权益",
    MODEL: "model, model id, model name, model identifier, model version, model_id, modelid, llm, deployment, \
        inference profile, serving endpoint, endpoint with name, invokemodel, invokemodelwithresponsestream, \
        model_name, opus, sonnet, haiku, function id, model alias, model slug, model code, model string, \
        base model, 模型, 模型名称, 模型名, 模型名字, 模型编码, 模型代码",
    /// A model that the sentence is not about, as in "not supported with this model".
    FOR_MODEL: "",
    /// The list that a provider offers in place of a model that it lacks.
    CATALOG: "model list, list of models, supported model names, supported api model names, catalog, \
        catalogue, available models, supported models, valid models, allowed models, 模型列表",
    ROUTE: "endpoint, provider, channel, route, routing, adapter, product, 渠道, 端点, 接入点, 供应商, 通道, \
        线路, 路由, 提供商, 服务商, 管道",
    SERVER: "server, service, system, upstream, backend, engine, worker, slot, queue, gpu, cluster, \
        instances, gateway, proxy, runner, node, replica, pod, instance, runtime, scheduler, infrastructure, \
        model runner, model server, 服务器, 服务, 系统, 上游, 队列, 排队, 网关, 节点, 后端, 实例, 引擎",
    CAPACITY: "capacity, system resources, 负载, 算力, 容量, 资源",
    DEMAND: "demand, traffic, load, volume, 人数, 访问量, 请求量, 流量",
    INPUT: "model input, prompt, input, message, conversation, text, content, history, submission, question, \
        prompt token, 输入, 提示词, 消息, 对话, 内容, 文本, 提问",
    TURN: "assistant message, user message, system message, user query, roles, turn, model turn",
    REQUEST: "request, calls, queries, payload, body, 请求, 调用",
    OUTPUT: "response, output, completion, reply, answer, outputted, model output, model response, 响应, \
        输出, 回复",
    CONTEXT: "context, context length, context window, context size, context limit, context_length, n_ctx, \
        max_seq_len, max_model_len, sequence length, model length, prompt length, input length, \
        max_prompt_tokens, max_num_tokens, 上下文, 输入长度",
    TOKENS: "tokens, token count, token limit, token length, token number, prompt_tokens, input_tokens, \
        input token, input token count, total token, text bytes, prompt token, message tokens, token 数, \
        token 长度, 输入 token",
    /// Tokens that are plainly those of one request.
    PROMPT_TOKENS: "prompt_tokens, input_tokens, input token, input token count, prompt token, total token, \
        message tokens, 输入 token",
    LENGTH: "length, 长度",
    MAX_OUTPUT: "max_tokens, max_completion_tokens, max_output_tokens, max_new_tokens, maxoutputtokens, \
        maxtokens, output tokens, completion tokens, maximum tokens, budget_tokens, thinking budget",
    FIELD: "parameter, param, argument, field, property, properties, option, value, header, beta, flag, role, \
        roles, thinking budget, extra inputs, service tier, flex tier, part type, content part, content type, \
        safety setting, reasoning budget, thought signature, budget must, budget should, sample rate, \
        user identifier, number of messages, 参数, 字段, 消息数量",
    FEATURE: "tools, tool use, tool calling, tool choice, function calling, function call, functions, \
        tool type, streaming, vision, image input, images, image_url, multimodal, thinking, reasoning, \
        json mode, json_object, json_schema, structured output, response format, system message, \
        system messages, system prompt, system instruction, developer instruction, prefill, caching, \
        temperature, penalty, logprobs, web search, code execution, grounding, modalities, modality, feature, tool call, \
        multiturn, multi-turn, vlm, 工具调用, 函数调用, 流式, 多模态, 思考",
    TOOL: "tool, tools, function, functions, 工具, 函数",
    TOOL_DEFINITION: "function format, tool format, tool schema, function schema, schema for function, \
        schema for tool, tool definition, function definition, function declaration, functiondeclaration, \
        function_declarations, tool name, invalid tool type, unknown tool type, function name, function parameters, tool parameter, input_schema, \
        inputschema, toolspec, schema properties, schema conversion, 工具定义, 工具名称, 函数名",
    SCHEMA: "schema, anyof, oneof, allof, additionalproperties, grammar",
    TOOL_CALL: "tool call, tool_call, tool_use, tooluse, tool_call_id, function call, function calls, \
        function_call, 工具调用",
    TOOL_RESULT: "tool result, tool_result, toolresult, tool output, tool message, tool response, \
        function response, function call output, function_call_output, response messages, \
        function calls and responses, tool call and result, 工具结果",
    /// Something that one request brought or named.
    ATTACHMENT: "file, image, images, url, item, previous response, cachedcontent, cached content, \
        vector store, container, thread, document, pdf, audio, video, attachment, media, mcp, mcp server, \
        download, downloading, picture, photo, upload, screenshot, voice, 文件, 图片, 图像, 视频, 附件, 音频, \
        文档, 链接",
    /// State that an earlier request left with the provider.
    STORED: "session, conversation, cache, assistant, batch, job, task, 会话",
    CALLER: "ip, referer, referrer, scope, firewall, client, quota project, user agent, user-agent, vpn, waf, \
        captcha, turnstile, recaptcha, 客户端",
    API: "api, operation, method, protocol, path, uri, action, post, handler, route to, 接口, 协议, 路径",
    REGION: "region, country, countries, territory, territories, location, geography, geo, jurisdiction, \
        地区, 区域, 国家, 地域",
    STREAM: "stream, sse, non-stream",
    CONNECTION: "connection, connect, socket, network, fetch, host, certificate, ssl, tls, 连接, 网络",
    SAFETY: "safety, moderation, guardrail, content policy, content policies, content filter, \
        content filtering, content management, usage policy, usage policies, usage guidelines, use policy, \
        terms of service, terms of use, prompt injection, jailbreak, security policy, responsible ai, 负责任 ai, \
        data inspection, safeguards, content security, content review, content risk, risk control, \
        community guidelines, acceptable use, content guidelines, content safety, 审核, 安全, 风控, 合规, \
        审查, 内容政策, 使用政策",
    LIMIT: "limit, limited, cap, maximum, max, threshold, ceiling, capped, restriction, 上限, 限制, 最大, \
        阈值, 最多",
    RATE: "rate, fair use policy, fair usage policy, ratelimit, concurrency, concurrent, parallel, frequency, burst, simultaneous, in-flight, \
        inflight, 速率, 频率, 并发, 频次, 同时请求",
    PER_MINUTE: "per minute, per min, per second, per sec, every minute, 1 minute, calls minute, rpm, tpm, \
        qps, qpm, rps, itpm, otpm, minutely, ipm, tps, 1 min, 每分钟, 分钟内, 每秒, 每分, 1 分钟",
    SECONDS: "second, 秒",
    PER_DAY: "day, daily, today, hour, hourly, week, weekly, month, monthly, rpd, tpd, billing cycle, \
        billing period, tonight, tomorrow, midnight, this period, annual, yearly, rph, 5h, 7d, 24h, 每日, \
        今日, 当日, 每天, 小时, 每周, 本周, 每月, 本月, 今天, 明天, 当天, 单日, 日限, 月度, 当月",

    // What is said of it.
    EXHAUSTED: "exhausted, depleted, insufficient, used up, used all, out of, run out, ran out, too low, \
        negative, consumed, spent, drained, exhaustion, exhaust, burned through, shortfall, inadequate, \
        overdrawn, you used, youve used, youve used all, you used all, youve used up, you used up, 不足, \
        用尽, 用完, 耗尽, 不够, 用光, 花完, 用罄, 告罄, 消耗完, 使用完, 透支, 为零, 为 0, 殆尽",
    EXCEEDED: "exceed, exceeded, exceeding, reached, reaching, hit, over, crossed, overflow, surpassed, \
        more than, greater than, longer than, larger than, beyond, above, breached, maxed, reaches, hitting, \
        surpass, overrun, overflowed, went past, higher than, bigger than, 超过, 超出, 达到, 已达, 超限, \
        超额, 大于, 触发, 超限制, 高于, 多于, 到达, 溢出, 超上限",
    TOO_LONG: "too long, out of room, ran out of room, too complex, too large, too big, not fit, doesnt fit, cannot fit, oversized, \
        lengthy, overlong, overly long, too lengthy, too deep, too deeply, 过长, 太长, 超长, 过大, 太大, \
        超大",
    TOO_MANY: "too many, too much, 过多, 太多",
    TOO_OFTEN: "too frequent, too frequently, too quickly, too fast, rate limited, ratelimited, slow down, \
        cooling down, cooldown, resource exhausted, information on error head to, high frequency, too often, \
        too rapidly, cool down, 频繁, 过快, 太快, 限流, 限速, 限频, 冷却, 流控, 频控, 频率过高, 频率太高",
    THROTTLED: "throttled, throttling, rate limiting, ratelimit",
    SYNTAX: "json, parse, parsing, syntax, 解析",
    INVALID: "invalid, incorrect, wrong, bad, malformed, badly formatted, illegal, mismatch, out of range, \
        corrupt, corrupted, improper, unacceptable, unprocessable, inconsistent, unparseable, misconfigured, \
        too short, too small, 无效, 错误, 不正确, 非法, 不合法, 有误, 不对, 不符合, 不规范, 过短, 过小",
    UNREADABLE: "unmarshal, deserialize, base64, improperly formed, jinja exception, validation error, \
        invalid json, raise_exception, decode, jinja template, prompt template",
    /// The name of status 400, which says nothing of the subject before it.
    BAD_REQUEST: "bad request, invalid request, parse request, parsing request, grammar error",
    EXPIRED: "expired, revoked, invalidated, leaked, lapsed, expire, expiry, outdated, rotated, compromised, \
        过期, 到期, 失效, 吊销, 撤销, 作废",
    ENDED: "ended, ends, end of, closed, terminated, finished, cut, cancelled, canceled, 结束",
    DISABLED: "disabled, suspended, deactivated, banned, inactive, locked, frozen, paused, deleted, archived, \
        access terminated, on hold, blacklisted, suspension, deactivation, ban, turned off, switched off, \
        blocklisted, denylisted, stopped, 禁用, 停用, 封禁, 冻结, 锁定, 暂停, 封号, 拉黑, 注销, 已关闭, 被封, \
        封停, 停止使用, 删除, 停机",
    MISSING: "missing, not supplied, no such, nonexistent, absent, notfound, unconfigured, unregistered, unmapped, 不存在, \
        未找到, 找不到, 缺少, 缺失, 查无, 没找到, 未指定, 未传, 未携带",
    /// Left out of the request, unlike "not found".
    OMITTED: "missing, 缺少, 缺失, 未指定, 未传, 未携带",
    EMPTY: "empty, blank, 为空",
    REQUIRED: "required, require, need, needed, must, should, expected, provide, mandatory, 需要, 必须, 必填",
    UNKNOWN: "unknown, unrecognized, unrecognised, unexpected keyword, extraneous, 未知",
    UNSUPPORTED: "unsupported, incompatible, unimplemented, inapplicable",
    /// "Does not support", whose object follows.
    LACKS: "cannot use, cant use",
    UNAVAILABLE: "unavailable, inaccessible, offline, unusable, unhealthy, cannot used, cant used, 不可用, \
        无法使用, 不可使用, 无法访问, 不能使用, 不能用",
    /// Unavailable in a way that may pass, unlike "not available".
    DOWN: "unavailable, service unavailable, offline, unhealthy, outage, not ready, warming up, starting up, \
        restarting, shutting down, down, not responding, unresponsive, 不可用, 故障, 宕机, 无响应, 开小差",
    DENIED: "denied, forbidden, restricted, prohibited, disallowed, deny, barred, unpermitted, unentitled, \
        无权, 禁止, 拒绝访问, 受限, 越权, 限制使用, 限制访问",
    UNAUTHORIZED: "unauthorized, unauthorised, unauthenticated, unregistered callers",
    RETIRED: "deprecated, deprecating, decommissioned, retired, removed, discontinued, sunset, legacy, \
        end of life, shut down, withdrawn, delisted, sunsetted, superseded, taken offline, phased out, \
        obsolete, eol, deprecation, retirement, terminated support, taken down, 下线, 下架, 弃用, 废弃, \
        停止服务, 停服, 退役, 停止维护, 停止提供, 淘汰",
    BLOCKED: "blocked, rejected, refused, filtered, declined, triggered, intervened, not pass, detected, \
        censored, intercepted, rejection, 拦截, 拒绝, 屏蔽, 不通过, 未通过, 阻止, 阻断, 过滤, 命中",
    VIOLATES: "violate, violated, violating, violation, breach, against, contravene, infringe, 违反, 违背",
    HARMFUL: "sensitive, objectionable, inappropriate, unsafe, harmful, nsfw, offensive, prohibited, risk, \
        disallowed, violence, violent, sexual, hateful, copyrighted, explicit content, pornographic, abusive, \
        toxic, illicit, self-harm, harassment, profanity, pii, copyright, real person, real people, 敏感, \
        不安全, 不当, 有害, 不良, 不适宜, 色情, 暴力, 违法, 版权, 真人, 风险, 不合规",
    FLAGGED: "flagged, high risk, prohibited content, prohibited_content, new_sensitive, safety reasons, sensitive word, \
        censorship, moderated, violate policies, violates policies, cant help with, cannot help with, cant assist with, infringement, recitation, 违规, 违禁, \
        敏感词, 法律法规, 侵权, 涉政, 涉黄",
    /// Something that the account's owner has yet to do.
    FORMALITY: "consumer terms, identity verification, verify account, account verification, real-name, \
        under review, 实名",
    BUSY: "busy, overloaded, overload, saturated, congested, overloading, peak hour, congestion, swamped, \
        overwhelmed, oversubscribed, backpressure, load shedding, overcapacity, 繁忙, 过载, 饱和, 拥挤, 拥堵, \
        超载, 高峰, 忙碌, 火爆, 满载, 爆满, 太忙",
    OUTAGE: "internal server error, internal error, internal service error, unexpected error, \
        service unavailable, degraded, maintenance, model loading, enough resources, out of memory, memory usage, memory allocation, \
        bad gateway, server error, crashed, unloaded, connect error, open files, degraded function, disk, \
        database, db, redis, cuda, panic, disk quota, internal failure, internal exception, system error, \
        service error, crash, segfault, segmentation fault, oom, deadlock, fork/exec, file or directory, \
        exit status, exit code, nil pointer, null pointer, 内部错误, 网络错误, 系统异常, 服务异常, 维护, \
        系统错误, 服务错误, 服务器错误, 内部异常, 网络异常, 服务器异常, 崩溃, 数据库, 显存",
    HIGH: "high, heavy, peak, full, 过大, 过高, 较高, 较大, 已满, 紧张",
    TIMEOUT: "timeout, timed out, time out, deadline, etimedout, timeouterror, readtimeout, took too long, \
        taking too long, respond within, respond in time, response within, context deadline, timing out, \
        timedout, time limit, wall-clock, wall clock, timeoutexception, connecttimeout, esockettimedout, \
        und_err_headers_timeout, und_err_body_timeout, und_err_connect_timeout, idle_timeout, stalled, 超时",
    OVERDUE: "overdue, debt, non-payment, nonpayment, outstanding amount, arrears, arrearage, unpaid, past due, delinquent, good standing, failure to pay, \
        outstanding balance, positive balance, credit balance, extra usage, 欠费, 逾期",
    FAILED: "failed, fail, failure, error, unable, failed to, streaming failed, errored, unsuccessful, exception, 失败, 异常, \
        出错",
    BROKEN: "refused, reset, lost, aborted, unreachable, hang up, disconnected, interrupted, dropped, \
        severed, disconnect, terminated, abort, cannot reach, not reach, unable to reach, failed to reach, \
        中断, 断开, 重置, 不可达",
    NO_NETWORK: "econnrefused, econnreset, enotfound, newconnectionerror, connectionerror, eai_again, \
        ehostunreach, enetunreach, epipe, apiconnectionerror, connecterror, getaddrinfo, name or service, \
        incomplete chunked, broken pipe, ehostdown, enetreset, und_err_socket, transferencodingerror, \
        remoteprotocolerror, premature close, other side closed, error sending request, unexpected eof",
    EARLY: "before, without, prematurely, premature, unexpectedly, early, incomplete, truncated",
    DUPLICATE: "duplicate, duplicated, unique, 重复",
    TEMPORARY: "temporarily, temporary, right now, at moment, try again, retry, wait, later, retrying, \
        shortly, momentarily, transient, few minutes, few seconds, 暂时, 稍后, 再试, 稍候, 临时",
    RESETS: "reset, resets, refresh, refreshed, upgrade, subscribe, renew, 重置, 升级",
    BUY: "add, buy, purchase, more, enable, 购买",
    TOP_UP: "top up, topup, recharge, deposit, top-off, refill, replenish, 充值, 续费, 续订, 充钱",
    /// What a model or an upstream does with its answer.
    PRODUCED: "return, returned, generate, generated, generating, produce, produced, 生成, 返回",
    REDUCE: "reduce, shorten, trim, compact, shorter, 缩短, 减少, 精简, 压缩",

    // What a negation turns into one of the predicates above.
    EXISTS: "exist, found, find, locate, defined, configured, registered, set, present, loaded, priced, \
        listed, resolve, existing, mapped, provisioned, installed, pulled, resolved, supplied, 存在, 配置, \
        提供, 找到, 设置, 注册, 部署, 加载, 发现",
    VALID: "valid, correct, verify, validate, validated, verified, verification, 有效, 验证",
    MATCHES: "match, matches, belong, 匹配",
    KNOWN: "known, recognized, recognised, recognize, recognise, 识别",
    SUPPORTED: "supported, implemented, accepted, compatible",
    SUPPORTS: "support, accept, handle, serve, 支持",
    AVAILABLE: "available, accessible, enabled, activated, active, deployed, offered, served, open, healthy, \
        include, included, servable, purchased, subscribed, running, usable, callable, reachable, launched, \
        released, 可用, 开通, 开放, 启用, 包含, 激活, 订购, 运行, 在运行, 上架, 生效, 开启, 上线, 购买",
    ALLOWED: "allowed, allow, permitted, authorized, authorised, access, permission, entitled, eligible, \
        granted, whitelisted, allowlisted, approved, whitelist, allowlist, allowed list, permit, privilege, \
        rights, 权限, 允许, 授权, 访问, 使用权限, 访问权限, 调用权限, 白名单, 有权, 许可",
    ENOUGH: "enough, sufficient, afford, adequate, cover, 足够, 充足",
    AUTHENTICATED: "authenticated, logged in, signed in",

    // Grammar.
    NOT: "not, no longer, never, cannot, cant, couldnt, dont, doesnt, didnt, isnt, arent, wasnt, hasnt, \
        havent, wont, unable to, failed to, wouldnt, werent, neither, 不, 未, 无法, 不再, 不能, 不可, 未能, \
        不得, 没能, 没",
    NO: "no, zero, without, lack, lacking, none of, 无, 没有, 暂无",
    /// Opens a guess at the cause, or a condition. The rest of its sentence is not read.
    GUESS: "possible causes, possible reasons, may due to, might due to, may caused, might caused, \
        may because, server-side issue, if, 可能是, 可能原因, 可能的原因, 可能由于",
    ONLY: "only, 仅, 只",
    FOR: "for, with, by, on, in, of, from, when using, 对于",
    /// Fixed wordings that do not compose, each the subject of one rule.
    ZERO_LIMIT: "limit 0, limit of 0",
    METRIC: "for metric, for quota metric, allocated quota, with base model",
    WORKLOAD: "at capacity, pending requests, requests in queue, no more data centers, no resources, \
        请求较多",
    SWITCH: "jinja, enable-auto-tool-choice",
    UNPAIRED: "same number, equal to number",
    NO_ROOM: "at least 1",
    NO_PROFILE: "on-demand throughput, provider not, newer version, gated, use case, eula, agreed, 倍率, \
        价格",
    LOADING: "model architecture, loading model, load model",
    /// A comma, which ends a subject's reach.
    COMMA: "",
    /// The end of a sentence.
    STOP: "",
    NUMBER: "",
    /// A number that states a status.
    STATUS: "",
    /// A word that is in no group, or words that only look as if they were.
    OTHER: "retry budget, time budget, load balance, code points, data points, error message, status, \
        request id, errors, reason, before headers, received model group, reset after, check if",
    /// A name in quotes or with an underscore, such as an unknown field's.
    NAME: "",
}

/// Words that say nothing, and do not count towards the distance between two that do.
pub(super) const FILLERS: &str = "the, a, an, this, that, these, your, our, its, their, is, are, was, were, be, \
    been, being, has, have, had, do, does, did, currently, current, already, yet, requested, specified, \
    provided, selected, given, any, presently, directly, natively, publicly, properly, can, could, will, would, still, also, \
    now, either, successfully, correctly, fully, 的, 了, 该, 您, 你, 被, 此, 还, 尚, 也, 均";

/// Traditional Chinese characters, each before the simplified one that the groups use.
pub(super) const TRADITIONAL: &str = "餘余 額额 無无 組组 織织 帳帐 賬账 戶户 號号 鑰钥 憑凭 證证 據据 \
    認认 鑒鉴 權权 驗验 錄录 積积 點点 數数 預预 費费 錢钱 資资 計计 單单 訂订 閱阅 會会 員员 試试 稱称 \
    務务 統统 隊队 負负 載载 請请 調调 輸输 詞词 對对 話话 內内 響响 應应 長长 參参 圖图 檔档 區区 國国 \
    連连 網网 絡络 審审 風风 規规 頻频 併并 並并 發发 鐘钟 時时 週周 盡尽 過过 達达 觸触 錯错 誤误 確确 \
    結结 凍冻 鎖锁 暫暂 銷销 為为 須须 訪访 問问 絕绝 線线 棄弃 廢废 攔拦 違违 飽饱 擁拥 異异 維维 護护 \
    滿满 敗败 斷断 復复 複复 後后 級级 購购 買买 續续 設设 開开 啟启 許许 沒没 僅仅 該该 當当 於于 夠够";

/// What the second term becomes when it directly follows the first. The first is then used up.
pub(super) const COMPOUNDS: &[(Terms, Terms, Terms)] = &[
    (NOT | NO | ONLY, AVAILABLE, UNAVAILABLE),
    (NOT | NO, ALLOWED, DENIED),
    (NOT | NO, VALID, INVALID),
    (NOT | NO, ENOUGH, EXHAUSTED),
    (NOT, EXISTS, MISSING),
    // In "does not match the model", the fault is not the model's.
    (NOT, MATCHES, INVALID | FOR),
    (NOT, KNOWN, UNKNOWN),
    (NOT, EMPTY, REQUIRED | EMPTY),
    (NOT | ONLY, SUPPORTED, UNSUPPORTED),
    (NOT, SUPPORTS, LACKS),
    // "Must be greater than" sets a floor.
    (REQUIRED, EXCEEDED, REQUIRED),
    // "No available keys" speaks of a reseller's pool, not of the caller's key.
    (UNAVAILABLE, KEY | MAYBE_KEY, DOWN),
    (FOR, REQUEST, OTHER),
    (QUOTA, MONEY, MONEY),
    // In "vision content", the first word is the subject.
    (FEATURE, INPUT, FEATURE),
    (NOT, AUTHENTICATED, UNAUTHORIZED),
    (FOR | FOR_MODEL, MODEL, FOR_MODEL),
    (MODEL, MODEL | NAME, MODEL),
    // A tool may be named like a model.
    (TOOL, MODEL, TOOL),
];

/// Every first term of [`COMPOUNDS`].
pub(super) const OPENS_COMPOUND: Terms = {
    let (mut all, mut at) = (0, 0);
    while at < COMPOUNDS.len() {
        all |= COMPOUNDS[at].0;
        at += 1;
    }
    all
};

/// A predicate belongs to the nearest of these.
#[rustfmt::skip]
pub(super) const SUBJECTS: Terms = KEY | LOGIN | ACCOUNT | MONEY | QUOTA | BILLING | PLAN | MODEL | ROUTE | SERVER
    | INPUT | REQUEST | OUTPUT | CONTEXT | TOKENS | MAX_OUTPUT | FIELD | FEATURE | TOOL | TOOL_DEFINITION | SCHEMA
    | TOOL_CALL | TOOL_RESULT | ATTACHMENT | RATE | CONNECTION | COMMA;

/// What gateways and SDKs put before an upstream's message. It says nothing of the cause, so it is dropped.
pub(super) const PREAMBLE: Terms =
    FAILED | API | REQUEST | SERVER | ROUTE | FOR | NUMBER | NAME | OTHER | COMMA;

/// What a preamble may also hold when it ends in a status.
pub(super) const BEFORE_STATUS: Terms = STATUS | MODEL | LOGIN | BLOCKED | OUTPUT | PRODUCED | STOP;

/// The only terms that count inside quotes, where providers put the names of the API's own parts.
pub(super) const QUOTABLE: Terms = FEATURE | MAX_OUTPUT | TOOL_CALL | TOOL_RESULT | TOOL_DEFINITION | CONTEXT;

/// How the names of models begin, so that `gpt-9-mini` is read as "model".
#[rustfmt::skip]
pub(super) const MODEL_FAMILIES: &[&str] = &[
    "models/", "gpt", "claude", "gemini", "gemma", "llama", "qwen", "deepseek", "glm", "kimi", "grok", "mistral",
    "minimax", "doubao", "o1", "o3", "o4",
];

/// After one of these and a `:` or `=` comes the user's or the model's text, or a list. It is not read.
#[rustfmt::skip]
pub(super) const ECHOES: &[&str] = &[
    "value", "got", "received", "'input", "\"input", "failed_generation", "\nmessages", "received messages",
    "request body", "original response", "raw response", "raw", "flagged_input", "input at pos",
    "(most recent call last)", "model group",
];
