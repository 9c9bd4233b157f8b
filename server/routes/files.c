/* Writing a file into the store: while its client waits, or as a job with a URL to follow. */
#include "server/routes/handlers.h"
#include "server/store/job.h"
#include "server/telemetry/log.h"
#include "support/clock.h"

#include <errno.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum { NOTE_MILLISECONDS = 50 };

typedef struct writing {
    const sb_service *service;
    char id[SB_ID_SIZE];
    sb_range range; /* the whole file */
    sb_cancel cancel;
    uint64_t written;
} writing;

static sb_status make_block(void *context, void *out, uint64_t byte_offset, size_t length,
                            sb_error *error) {
    writing *work = context;
    work->written = byte_offset;
    if (sb_is_cancelled(&work->cancel))
        return SB_FAIL(error, SB_CANCELLED, NULL,
                       "the client closed its connection, so nothing was stored");
    sb_status status = sb_file_read(out, work->range.file, work->range.seed, byte_offset, length,
                                    work->service->options.threads, error);
    sb_work_rest();
    work->written += status == SB_OK ? length : 0;
    return status;
}

static sb_content content_of(writing *work) {
    return (sb_content){work->range.length, make_block, work, work->service->options.threads};
}

static sb_status store(sb_item *out, writing *work, sb_error *error) {
    sb_content content = content_of(work);
    sb_store_locate(out, &work->service->store, SB_FILES, work->id);
    return sb_store_put(out, &work->service->store, &content, &work->cancel, error);
}

/* A job's request waits until the job has got its room, or has ended. */
typedef struct start {
    sem_t is_decided;
    bool has_ended;
    sb_status status;
    sb_item *file;
    sb_error *error;
} start;

typedef struct job {
    writing work;
    sb_lease lease;
    sb_job_record progress;
    start *start; /* NULL once the request has been let go */
    uint64_t noted_at;
} job;

/* A put first asks this when it has its room, or must wait for another writer of the file. */
static bool should_stop(const void *context) {
    job *self = (job *)context;
    if (self->start)
        sem_post(&self->start->is_decided);
    self->start = NULL;
    if (sb_scheduler_is_stopping(self->work.service->scheduler))
        return true;
    bool is_whole = self->work.written == self->work.range.length;
    if (!is_whole && sb_now() - self->noted_at < NOTE_MILLISECONDS * SB_MILLISECOND)
        return false;
    if (!sb_job_note(&self->progress, self->work.written))
        return true;
    self->noted_at = sb_now();
    return false;
}

static void log_job(const writing *work, sb_status status, const sb_error *error) {
    sb_text line = sb_log_begin("job");
    sb_log_string(&line, "id", work->id);
    sb_log_string(&line, "code", sb_outcome_of(status).code);
    sb_put_integer(&line, "bytes", work->written);
    sb_log_string(&line, "error",
                  status == SB_OK || status == SB_CANCELLED ? NULL : error->message);
    sb_log_end(&line);
}

static void run_job(void *context) {
    job *self = context;
    sb_item file;
    sb_error error;
    sb_status status = store(&file, &self->work, &error);
    sb_lease_release(&self->lease);
    sb_work_release(); /* before anyone can see that it has ended */
    sb_job_end(&self->progress, status == SB_OK || self->start ? NULL : &error);
    if (self->start) {
        self->start->has_ended = true;
        self->start->status = status;
        *self->start->file = file;
        if (status != SB_OK)
            *self->start->error = error;
        sem_post(&self->start->is_decided);
    } else {
        log_job(&self->work, status, &error);
    }
    free(self);
}

static sb_status begin_job(start *out, sb_call *call, const writing *work, sb_error *error) {
    /* A file that is there already needs no job. */
    writing check = *work;
    sb_content content = content_of(&check);
    sb_store_locate(out->file, &call->service->store, SB_FILES, work->id);
    sb_status found = sb_store_confirm(out->file, &call->service->store, &content, error);
    out->has_ended = found != SB_NOT_FOUND;
    if (out->has_ended)
        return found;

    sb_job_record progress;
    SB_TRY(sb_job_begin(&progress, &call->service->store, work->id, work->range.length, error));
    if (progress.fd < 0)
        return SB_OK; /* it is running already */
    job *self = malloc(sizeof *self);
    if (self) {
        *self = (job){*work, call->lease, progress, out, 0};
        self->work.cancel = (sb_cancel){should_stop, self};
        sb_work_accept(call->work, self->work.cancel);
    }
    sem_init(&out->is_decided, 0, 0);
    sb_status status =
        self ? sb_work_detach(call->work, run_job, self, error) : SB_FAIL_MEMORY(error);
    if (status != SB_OK) {
        sb_job_end(&progress, NULL);
        free(self);
        return status;
    }
    call->lease = (sb_lease){0};
    call->work = NULL;
    TEMP_FAILURE_RETRY(sem_wait(&out->is_decided));
    return out->status;
}

static void put_job(sb_text *text, const sb_job_report *report) {
    static const char *const STATES[] = {
        [SB_RUNNING] = "running", [SB_DONE] = "done", [SB_FAILED] = "failed"};
    sb_put_string(text, "id", report->file.id);
    sb_put_string(text, "state", STATES[report->state]);
    sb_put_integer(text, "bytes", report->file.size);
    sb_put_integer(text, "written", report->written);
    if (report->state == SB_DONE) {
        sb_put_string(text, "path", report->file.path);
    } else if (report->state == SB_FAILED) {
        sb_put_string(text, "code", report->code);
        sb_put_string(text, "detail", report->detail);
    }
}

static sb_status describe_job(sb_response *response, unsigned status, const sb_call *call,
                              const char *id, sb_error *error) {
    sb_job_report report;
    SB_TRY(sb_job_read(&report, &call->service->store, id, error));
    sb_response_header(response, "Cache-Control", "no-store");
    put_job(sb_response_object(response, status), &report);
    sb_response_end(response);
    return SB_OK;
}

/* RFC 7240: a list of tokens in any case, each of which may have parameters. */
static bool prefers_a_job(const sb_request *request) {
    static const char TOKEN[] = "respond-async";
    for (const char *item = request->headers[SB_PREFER].value; item; item = strchr(item, ',')) {
        item += strspn(item, ", \t");
        if (strncasecmp(item, TOKEN, strlen(TOKEN)) == 0 && strchr(",; \t", item[strlen(TOKEN)]))
            return true;
    }
    return false;
}

sb_status sb_post_file(sb_response *response, sb_call *call, sb_error *error) {
    SB_TRY(sb_call_lease_body(call, error));
    SB_TRY(sb_call_open_file(call, error));
    const sb_file *file = call->lease.file;
    writing work = {.service = call->service,
                    .range = {file, call->seed, 0, sb_file_size(file)},
                    .cancel = call->request->client_gone};
    sb_file_id(work.id, file, call->seed);
    SB_TRY(sb_call_check_matrices(&(sb_matrix_footprint){0}, call, &work.range, error));
    SB_TRY(sb_work_admit(work.id, error));
    sb_work_rest();

    sb_item item;
    start begun = {.has_ended = !prefers_a_job(call->request), .file = &item, .error = error};
    SB_TRY(begun.has_ended ? store(&item, &work, error) : begin_job(&begun, call, &work, error));
    if (begun.has_ended) {
        sb_describe_created(response, call, &item);
        sb_response_end(response);
        return SB_OK;
    }
    sb_response_header(response, "Location", "/v1/jobs/%s", work.id);
    sb_response_header(response, "Preference-Applied", "respond-async");
    return describe_job(response, 202, call, work.id, error);
}

sb_status sb_get_job(sb_response *response, sb_call *call, sb_error *error) {
    return describe_job(response, 200, call, call->parameters[SB_URL_ID], error);
}

typedef struct job_list {
    sb_text *text;
    const sb_store *store;
} job_list;

static void list_job(void *context, const sb_item *record) {
    job_list *list = context;
    sb_job_report report;
    if (sb_job_read(&report, list->store, record->id, NULL) != SB_OK || report.state == SB_DONE)
        return;
    sb_put_open(list->text, NULL, '{');
    put_job(list->text, &report);
    sb_put_close(list->text, '}');
}

sb_status sb_list_jobs(sb_response *response, sb_call *call, sb_error *error) {
    job_list list = {sb_response_object(response, 200), &call->service->store};
    sb_put_open(list.text, "jobs", '[');
    SB_TRY(sb_store_each(list.store, SB_JOBS, list_job, &list, error));
    sb_put_close(list.text, ']');
    sb_response_end(response);
    return SB_OK;
}

sb_status sb_delete_job(sb_response *response, sb_call *call, sb_error *error) {
    const sb_store *store = &call->service->store;
    const char *id = call->parameters[SB_URL_ID];
    sb_status status = sb_job_cancel(store, id, &call->request->client_gone, error);
    response->status = 204;
    if (sb_store_find(&(sb_item){0}, store, SB_FILES, id, NULL) != SB_OK)
        return status;
    sb_response_problem(response, 409, "finished",
                        "the file is already stored; DELETE /v1/files/{id} removes it", "");
    return SB_OK;
}
