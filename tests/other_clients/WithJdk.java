// The JDK's HttpClient with its default settings, against the service at the URL in args[0].
// Over plain HTTP, it sends `Upgrade: h2c` with each request.

import java.io.ByteArrayInputStream;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublisher;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse.BodyHandlers;
import java.time.Duration;
import java.util.List;

public class WithJdk {
    static final HttpClient CLIENT = HttpClient.newHttpClient();

    static HttpRequest.Builder buildPost(String url, BodyPublisher body) {
        return HttpRequest.newBuilder(URI.create(url)).header("Content-Type", "application/json").POST(body);
    }

    static void assertResponse(HttpRequest.Builder request, int expectedStatus, String expectedText)
            throws Exception {
        var response = CLIENT.send(request.timeout(Duration.ofMinutes(10)).build(), BodyHandlers.ofString());
        var body = response.body();
        if (response.statusCode() != expectedStatus || !body.contains(expectedText)) {
            throw new AssertionError(response + ": " + body.substring(0, Math.min(body.length(), 500)));
        }
    }

    public static void main(String[] args) throws Exception {
        var url = args[0];
        // Clusters are numbered by decreasing size, so the three rows near the origin have label 0.
        var fitBody = """
            {"method": "kmeans", "name": "jdk", "params": {"n_clusters": 2},
             "data": [[0.1, 0.2], [0.3, 0.1], [0.2, 0.4], [9.1, 9.3], [9.4, 9.2]]}""";
        assertResponse(buildPost(url + "/fit", BodyPublishers.ofString(fitBody)), 201, "\"n_samples\":5");
        assertResponse(HttpRequest.newBuilder(URI.create(url + "/names/jdk")), 200, "\"name\":\"jdk\"");

        for (int rowCount : List.of(2, 200_000)) {
            var rows = "[0.2, 0.2], ".repeat(rowCount - 1) + "[9.2, 9.2]";
            var body = ("{\"model_id\": \"jdk\", \"data\": [" + rows + "]}").getBytes();
            var expectedLabels = "\"labels\":[" + "0,".repeat(rowCount - 1) + "1]";
            var chunkedBody = BodyPublishers.ofInputStream(() -> new ByteArrayInputStream(body));
            for (var publisher : List.of(BodyPublishers.ofByteArray(body), chunkedBody)) {
                for (boolean expectContinue : List.of(false, true)) {
                    var request = buildPost(url + "/predict", publisher).expectContinue(expectContinue);
                    assertResponse(request, 200, expectedLabels);
                }
            }
        }
        var invalidBody = BodyPublishers.ofString("{\"model_id\": \"absent\", \"data\": [[1, 2]]}");
        assertResponse(buildPost(url + "/predict", invalidBody), 404, "There is no model");
    }
}
