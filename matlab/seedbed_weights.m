function params = seedbed_weights(layout, varargin)
%SEEDBED_WEIGHTS Fetch a network's initial weights from a seedbed daemon.
%   PARAMS = SEEDBED_WEIGHTS(LAYOUT) gives the weights of LAYOUT, which is a
%   file's path or JSON text, as a nested struct. The tensor "fc1.Weights" is
%   PARAMS.fc1.Weights, and each alias is there under its own name.
%
%   PARAMS = SEEDBED_WEIGHTS(LAYOUT, SEED) replaces the layout's seed, unless
%   SEED is empty. From 2^53 on, give a uint64 or decimal text, since a double
%   may have lost digits.
%
%   PARAMS = SEEDBED_WEIGHTS(..., NAME, VALUE) sets these options:
%     'URL'    The daemon's address. The default is the environment variable
%              SEEDBED_URL, or else 'http://127.0.0.1:7333'. That address, and
%              no other, is sent the token in SEEDBED_TOKEN.
%     'Dtype'  Replaces the layout's dtype, but not a tensor's own.
%
%   Arrays have the layout's shapes: element [i, j] is (i+1, j+1). A vector is
%   a column. f32 is single, f64 is double, c64 is complex single, bool is
%   logical, and integers keep their type. f16 and bf16 are widened to single,
%   which is exact.
%
%   A name is split at its dots, and each part becomes a field:
%     1. Each run of characters other than A-Z, a-z, 0-9 and _ becomes one _.
%     2. An x goes before a MATLAB keyword, and before a part that does not
%        start with a letter.
%   So "h.0.ln-f" is PARAMS.h.x0.ln_f. It is an error if a field is longer than
%   63 characters, or is needed twice, as by "h.0" and "h.x0", or "a" and "a.b".
%
%   If the daemon refuses, the error's message is the daemon's detail, and its
%   identifier has the daemon's code, as in seedbed:invalid_layout.
%
%   This function needs the curl program, and room in TEMPDIR for the weights.
%   It is written for both MATLAB and Octave, but has been run under Octave only.
%
%   Example:
%     params = seedbed_weights('examples/gpt2.json', 42);
%     size(params.transformer.h.x0.ln_1.weight)

narginchk(1, Inf);
url = request_url(varargin);
body = layout_bytes(as_text(layout, 'the layout'));

folder = tempname();
mkdir(folder);
cleanup = onCleanup(@() remove_folder(folder));
[names, values] = read_weights(post(url, body, folder));
params = nest(names, regexp(names, '\.', 'split'), values, 1);
end

% Arguments

function url = request_url(args)
seed = [];
if mod(numel(args), 2) == 1
    seed = args{1};
    args(1) = [];
end
base = own_daemon();
query = '';
dtype = '';
for k = 1:2:numel(args)
    name = as_text(args{k}, 'an option''s name');
    switch lower(name)
        case 'url'
            base = as_text(args{k + 1}, 'URL');
        case 'dtype'
            dtype = as_text(args{k + 1}, 'Dtype');
        otherwise
            error('seedbed:invalid_argument', 'unknown option "%s"; expected URL or Dtype', name);
    end
end
if isempty(regexpi(base, '^https?://[^/?#][^?#]*$', 'once')) || any(double(base) <= 32)
    error('seedbed:invalid_argument', 'expected a URL like http://HOST:PORT, got "%s"', base);
end
if ~isempty(seed)
    query = [query '&seed=' percent_encoded(seed_text(seed))];
end
if ~isempty(dtype)
    query = [query '&dtype=' percent_encoded(dtype)];
end
url = [regexprep(base, '/+$', '') '/v1/weights?format=safetensors' query];
end

function url = own_daemon()
url = regexprep(strtrim(getenv('SEEDBED_URL')), '/+$', '');
if isempty(url)
    url = 'http://127.0.0.1:7333';
end
end

function token = token_for(url)
token = '';
if strncmpi(url, [own_daemon() '/'], numel(own_daemon()) + 1)
    token = regexprep(getenv('SEEDBED_TOKEN'), '^[^!-~]+|\s+$', '');
end
if any(double(token) <= 32)
    error('seedbed:invalid_argument', 'SEEDBED_TOKEN must be printable ASCII, without spaces');
end
end

function text = seed_text(seed)
if ischar(seed) || isstring(seed)
    text = as_text(seed, 'the seed');
elseif ~(isnumeric(seed) && isscalar(seed) && isreal(seed) && seed >= 0 && seed == fix(seed))
    error('seedbed:invalid_argument', 'the seed must be a non-negative integer or decimal text');
elseif isfloat(seed) && seed >= flintmax(class(seed))
    error('seedbed:invalid_argument', ...
        'a %s seed this large may have lost digits; give a uint64 or decimal text', class(seed));
else
    text = sprintf('%u', uint64(seed));
end
end

function bytes = layout_bytes(layout)
if isfile(layout)
    bytes = read_bytes(layout);
elseif any(layout == '{')
    bytes = unicode2native(layout, 'UTF-8');
else
    error('seedbed:invalid_argument', '"%s" is neither a file nor a JSON object', layout);
end
end

function text = as_text(value, what)
if ~(ischar(value) && (isrow(value) || isempty(value))) && ~(isstring(value) && isscalar(value))
    error('seedbed:invalid_argument', '%s must be text', what);
end
text = char(value);
end

function text = percent_encoded(text)
text = sprintf('%%%02X', unicode2native(text, 'UTF-8'));
end

% The request

function answer = post(url, body, folder)
% Gives the path of the answer. Octave's webwrite and urlread cannot stand in for curl: they
% send only forms, and drop the body of an error. Every argument goes in curl's settings file,
% so the shell sees nothing but that file's path.
request = fullfile(folder, 'request');
answer = fullfile(folder, 'answer');
settings = fullfile(folder, 'settings');
entries = {'silent', 'show-error', 'globoff', setting('stderr', '-'), ...
    setting('write-out', '%{http_code}'), setting('url', url), ...
    setting('data-binary', ['@' request]), setting('output', answer)};
token = token_for(url);
if ~isempty(regexpi(url, '^https?://(localhost|127(\.\d+){3}|\[::1\])[:/]', 'once')) ...
        || (~isempty(token) && strncmpi(url, 'http:', 5))
    entries{end + 1} = setting('noproxy', '*');
end
if ~isempty(token)
    if ~ispc() && system(['chmod 700 ' quoted(folder)]) ~= 0
        error('seedbed:io_error', 'cannot make %s private, to hold the token', folder);
    end
    entries{end + 1} = setting('header', ['Authorization: Bearer ' token]);
end
write_bytes(request, body);
write_bytes(settings, unicode2native(sprintf('%s\n', entries{:}), 'UTF-8'));

if ispc()
    command = ['curl -q --config "' settings '"'];
else
    % MATLAB puts its own libraries on this path, where the system's curl must not find them.
    command = ['env LD_LIBRARY_PATH= curl -q --config ' quoted(settings)];
end
[failure, output] = system(command);
status = regexp(output, '\d{3}(?=\s*$)', 'match', 'once');
if isempty(status)
    error('seedbed:no_curl', 'cannot run curl (exit status %d). %s', failure, output);
elseif failure ~= 0
    error('seedbed:transfer_failed', 'no whole answer from %s: %s', ...
        strtok(url, '?'), strtrim(regexprep(output, '\d{3}\s*$', '')));
elseif ~strcmp(status, '200')
    try
        problem = jsondecode(from_utf8(read_bytes(answer)));
        refusal = struct('identifier', ['seedbed:' problem.code], 'message', problem.detail);
    catch
        error('seedbed:invalid_answer', 'HTTP status %s from %s', status, strtok(url, '?'));
    end
    error(refusal);
end
end

function text = quoted(path)
text = ['''' strrep(path, '''', '''\''''') ''''];
end

function text = setting(name, value)
escaped = strrep(strrep(strrep(value, '\', '\\'), '"', '\"'), char(10), '\n');
text = [name ' = "' escaped '"'];
end

% The safetensors file

function [names, values] = read_weights(path)
[file, closer] = open_file(path, 'r'); %#ok<ASGLU>
plan = read_plan(file);
tensors = plan.tensors;
if ~iscell(tensors)
    tensors = num2cell(tensors);
end
dtypes = cellfun(@(t) field_or(t, 'dtype', plan.dtype), tensors, 'UniformOutput', false);

% The data has the widest elements first, and is otherwise in the plan's order.
bits = str2double(regexprep(strrep(dtypes, 'bool', '8'), '\D', ''));
[~, order] = sort(-bits);
arrays = cell(numel(tensors), 1);
for k = order(:)'
    arrays{k} = read_array(file, dtypes{k}, tensors{k}.shape(:)');
end

names = cellfun(@(t) [{t.name}; field_or(t, 'aliases', {})], tensors(:), 'UniformOutput', false);
values = cellfun(@(tied, k) arrays(k * ones(numel(tied), 1)), names, num2cell(1:numel(names))', ...
    'UniformOutput', false);
names = vertcat({}, names{:});
values = vertcat({}, values{:});
end

function plan = read_plan(file)
% The header has the tensors' names as keys, which jsondecode would alter. The plan in its
% metadata has them as values, so only that string is decoded.
header_bytes = fread(file, 1, 'uint64');
header = '';
if ~isempty(header_bytes) && header_bytes <= 1e8
    header = from_utf8(fread(file, header_bytes, '*uint8'));
end
key = '"seedbed.plan":';
first = strfind(header, key) + numel(key);
last = strfind(header, ']}\n"') + 4;
if isempty(first) || isempty(last)
    error('seedbed:invalid_answer', 'the answer is not a safetensors file from seedbed');
end
plan = jsondecode(jsondecode(header(first(1):last(1))));
end

function array = read_array(file, dtype, shape)
stored = struct('f64', 'double', 'f32', 'single', 'f16', 'uint16', 'bf16', 'uint16', ...
    'i64', 'int64', 'i32', 'int32', 'i16', 'int16', 'i8', 'int8', ...
    'u64', 'uint64', 'u32', 'uint32', 'u16', 'uint16', 'u8', 'uint8', 'bool', 'uint8', ...
    'c64', 'single');
count = prod(shape) * (1 + strcmp(dtype, 'c64'));
array = cast(fread(file, count, ['*' stored.(dtype)]), stored.(dtype));
if numel(array) ~= count
    error('seedbed:invalid_answer', 'the answer has less data than its plan lists');
end
switch dtype
    case 'f16'
        array = widen_f16(array);
    case 'bf16'
        array = typecast(bitshift(uint32(array(:)), 16), 'single');
    case 'c64'
        array = complex(array(1:2:end), array(2:2:end));
    case 'bool'
        array = logical(array);
end
% Row-major data is column-major data with the axes reversed.
shape(end + 1:2) = 1;
array = permute(reshape(array, fliplr(shape)), numel(shape):-1:1);
end

function values = widen_f16(bits)
% Moved to a single's bit positions, an f16 is 2^112 too small, subnormals included. An
% infinity then comes out as 2^16. A file never holds a NaN.
bits = uint32(bits(:));
moved = bitor(bitshift(bitand(bits, 32768), 16), bitshift(bitand(bits, 32767), 13));
values = typecast(moved, 'single') * single(2^112);
values(values == 2^16) = Inf;
values(values == -2^16) = -Inf;
end

% The struct

function node = nest(names, parts, values, depth)
% Gives the struct for tensors whose names agree in the parts before this depth.
node = struct();
if isempty(names)
    return
elseif isscalar(names)
    node = values{1};
    for k = numel(parts{1}):-1:depth
        node = cell2struct({node}, {field_name(parts{1}{k}, names{1})}, 1);
    end
    return
end
heads = cellfun(@(p) p{depth}, parts, 'UniformOutput', false);
heads(cellfun(@isempty, heads)) = {''};
[~, firsts, groups] = unique(heads, 'first');
% Sorted by group, each group's members are one run. Octave is slow to add or look up one field
% among many, so the struct is made at once.
[~, by_group] = sort(groups(:));
ends = cumsum(accumarray(groups(:), 1));
starts = [1; ends(1:end - 1) + 1];
[firsts, order] = sort(firsts(:));
fields = cellfun(@field_name, heads(firsts), names(firsts), 'UniformOutput', false);
[~, owners, uses] = unique(fields, 'first');
owners = owners(uses);
children = cell(numel(order), 1);
for k = 1:numel(order)
    if owners(k) ~= k
        collide(names{firsts(owners(k))}, names{firsts(k)}, fields{k});
    end
    members = by_group(starts(order(k)):ends(order(k)));
    is_leaf = cellfun('length', parts(members)) == depth;
    if ~any(is_leaf)
        children{k} = nest(names(members), parts(members), values(members), depth + 1);
    elseif isscalar(members)
        children{k} = values{members};
    else
        collide(names{members(is_leaf)}, names{members(find(~is_leaf, 1))}, fields{k});
    end
end
node = cell2struct(children, fields(:), 1);
end

function field = field_name(part, name)
% iskeyword and makeValidName differ between MATLAB and Octave, and the fields must not.
keywords = {'break', 'case', 'catch', 'classdef', 'continue', 'else', 'elseif', 'end', 'for', ...
    'function', 'global', 'if', 'otherwise', 'parfor', 'persistent', 'return', 'spmd', ...
    'switch', 'try', 'while'};
field = regexprep(part, '[^A-Za-z0-9_]+', '_');
if isempty(regexp(field, '^[A-Za-z]', 'once')) || any(strcmp(field, keywords))
    field = ['x' field];
end
if numel(field) > 63
    error('seedbed:invalid_name', '"%s" needs a field of more than 63 characters', name);
end
end

function collide(one, other, field)
error('seedbed:invalid_name', '"%s" and "%s" both need the field %s', one, other, field);
end

function value = field_or(object, field, value)
if isfield(object, field)
    value = object.(field);
end
end

% Files

function [file, closer] = open_file(path, mode)
[file, reason] = fopen(path, mode, 'ieee-le');
if file < 0
    error('seedbed:io_error', 'cannot open %s: %s', path, reason);
end
closer = onCleanup(@() fclose(file));
end

function bytes = read_bytes(path)
[file, closer] = open_file(path, 'r'); %#ok<ASGLU>
bytes = fread(file, Inf, '*uint8');
end

function write_bytes(path, bytes)
[file, closer] = open_file(path, 'w'); %#ok<ASGLU>
if fwrite(file, bytes) ~= numel(bytes)
    error('seedbed:io_error', 'cannot write %s', path);
end
end

function text = from_utf8(bytes)
text = native2unicode(bytes(:)', 'UTF-8');
end

function remove_folder(folder)
if exist('OCTAVE_VERSION', 'builtin')
    confirm_recursive_rmdir(false, 'local');
end
rmdir(folder, 's');
end
